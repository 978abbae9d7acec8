// An executor of the app billing. A job is one line of text on a TCP connection.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"livelist"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func serve(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		check(err)
		go func() {
			defer connection.Close()
			job, _ := bufio.NewReader(connection).ReadString('\n')
			fmt.Print("ran ", job)
			fmt.Fprintln(connection, "done")
		}()
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := livelist.NewClient(livelist.Config{})
	check(err)
	// Listen first: jobs may come the moment that the address is listed.
	listener, err := net.Listen("tcp", ":0")
	check(err)
	go serve(listener)

	port := uint16(listener.Addr().(*net.TCPAddr).Port)
	registration, err := client.Attach(ctx, livelist.Executor{App: "billing", Port: port})
	check(err)
	check(registration.WaitRegistered(ctx))
	fmt.Println("taking jobs at", registration.Address())
	<-ctx.Done()
	// Jobs are still taken until every scheduler has let go of the address.
	check(registration.Close(context.Background()))
}
