// An executor of the app billing. A job is one line of text on a TCP connection.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"livelist/connection"
	pb "livelist/v1"
)

type executor struct {
	me *pb.RegisterRequest
	// It stays open until the next one has answered, since closing one's only stream looks like a crash.
	attached *grpc.ClientConn
}

func (e *executor) attach(server string) error {
	conn, ctx, err := connection.Open(server)
	if err != nil {
		return err
	}
	var first pb.AttachResponse
	stream, err := pb.NewRegistryClient(conn).Attach(ctx, &pb.AttachRequest{Instance: e.me, Renews: true, Pulses: true})
	if err == nil {
		err = connection.Receive(stream, &first, 10*time.Second)
	}
	if err != nil {
		conn.Close()
		return err
	}
	if e.attached != nil {
		e.attached.Close()
	}
	e.attached = conn
	fmt.Println("registered")

	renewal := &pb.RenewRequest{Group: e.me.Group, Appname: e.me.Appname, Address: e.me.Address, InstanceId: e.me.InstanceId}
	pulse, every := time.Duration(first.PulseMillis)*time.Millisecond, time.Duration(first.RenewMillis)*time.Millisecond
	// A pulse comes at least as often as a renewal is due.
	for renewed := time.Now(); err == nil; {
		err = connection.Receive(stream, &pb.AttachResponse{}, pulse*5/2)
		if err == nil && time.Since(renewed) > every-pulse {
			limited, cancel := context.WithTimeout(ctx, pulse)
			_, err = pb.NewLivenessClient(conn).Renew(limited, renewal)
			cancel()
			renewed = time.Now()
		}
	}
	return err
}

// leave returns once every scheduler has let go of the address, or has had 5 s to.
func (e *executor) leave(server string) error {
	conn, ctx, err := connection.Open(server)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	me := &pb.DeregisterRequest{Group: e.me.Group, Appname: e.me.Appname, Address: e.me.Address, InstanceId: e.me.InstanceId}
	_, err = pb.NewWatchersClient(conn).DeregisterAndWait(ctx, &pb.DeregisterAndWaitRequest{Instance: me, WaitMillis: 5000})
	return err
}

// serve returns once the listener has been closed, and the jobs in hand are done.
func serve(listener net.Listener) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		jobs.Add(1)
		go func() {
			defer jobs.Done()
			defer socket.Close()
			job, _ := bufio.NewReader(socket).ReadString('\n')
			fmt.Printf("ran %q\n", strings.TrimSpace(job))
			fmt.Fprintln(socket, "done")
		}()
	}
}

func main() {
	// Listen first: jobs may come the moment that the address is listed.
	listener, err := net.Listen("tcp", net.JoinHostPort(connection.Setting("EXECUTOR_HOST", "127.0.0.1"), "0"))
	if err != nil {
		log.Fatal(err)
	}
	run := make([]byte, 16)
	if _, err := rand.Read(run); err != nil {
		log.Fatal(err)
	}
	e := executor{me: &pb.RegisterRequest{Group: "EXECUTOR", Appname: "billing", Address: listener.Addr().String(), InstanceId: hex.EncodeToString(run)}}
	fmt.Println("taking jobs at", e.me.Address)

	stop, refused := make(chan os.Signal, 1), make(chan error, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	go func() { refused <- connection.KeepCalling(e.attach) }()
	go func() {
		select {
		case err := <-refused:
			log.Fatal("refused: ", err)
		case <-stop:
		}
		for _, server := range connection.Servers {
			if e.leave(server) == nil {
				break
			}
		}
		listener.Close()
	}()
	serve(listener)
}
