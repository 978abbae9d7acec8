// A scheduler that sends a job every second to the executors of billing, in turn.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"livelist/connection"
	pb "livelist/v1"
)

// While the registry is away, this is the last list known.
var billing atomic.Pointer[pb.AddressList]

// The epoch of that list. With it and the revision, a server that has lost its data does not empty the list.
var epoch string

func follow(server string) error {
	conn, ctx, err := connection.Open(server)
	if err != nil {
		return err
	}
	defer conn.Close()
	request := &pb.WatchGroupRequest{Appname: "billing", Pulses: true, Name: "go scheduler", LastEpoch: epoch, LastRevision: billing.Load().GetRevision()}
	stream, err := pb.NewRegistryClient(conn).WatchGroup(ctx, request)
	if err != nil {
		return err
	}
	for patience := 10 * time.Second; ; {
		var message pb.WatchGroupResponse
		if err := connection.Receive(stream, &message, patience); err != nil {
			return err
		}
		// This replica is cut off, so the list that we have may be newer than its own.
		if message.Stale && message.Synced && billing.Load() != nil {
			return nil
		}
		if message.Epoch != "" {
			epoch = message.Epoch
		}
		if message.PulseMillis > 0 {
			patience = time.Duration(message.PulseMillis) * time.Millisecond * 5 / 2
		}
		for _, list := range message.Apps {
			billing.Store(list)
		}
	}
}

func send(job int, address string) (string, error) {
	socket, err := net.DialTimeout("tcp", address, 3*time.Second)
	if err != nil {
		return "", err
	}
	defer socket.Close()
	if err := socket.SetDeadline(time.Now().Add(3 * time.Second)); err != nil {
		return "", err
	}
	fmt.Fprintf(socket, "job %d\n", job)
	reply, err := io.ReadAll(socket)
	return strings.TrimSpace(string(reply)), err
}

func main() {
	go func() { log.Fatal("refused: ", connection.KeepCalling(follow)) }()
	for job := 0; ; job++ {
		time.Sleep(time.Second)
		addresses := billing.Load().GetAddresses()
		if len(addresses) == 0 {
			fmt.Printf("job %d has no executor\n", job)
			continue
		}
		address := addresses[job%len(addresses)]
		if reply, err := send(job, address); err != nil {
			fmt.Printf("job %d at %s failed: %v\n", job, address, err)
		} else {
			fmt.Printf("job %d at %s: %s\n", job, address, reply)
		}
	}
}
