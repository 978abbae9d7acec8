// A scheduler that sends a job every second to the executors of billing, in turn.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"livelist"
)

func send(ctx context.Context, picker *livelist.Picker, job int) error {
	pick, err := picker.Pick(ctx)
	if err != nil {
		return err
	}
	// An executor that is stopping waits until then.
	defer pick.Release()
	connection, err := net.DialTimeout("tcp", pick.Address, 3*time.Second)
	if err != nil {
		return err
	}
	defer connection.Close()
	fmt.Fprintln(connection, "job", job)
	reply, err := io.ReadAll(connection)
	fmt.Printf("job %d at %s: %s", job, pick.Address, reply)
	return err
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := livelist.NewClient(livelist.Config{})
	if err != nil {
		log.Fatal(err)
	}
	picker, err := client.NewPicker(livelist.Query{App: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	defer picker.Close(context.Background())
	for job := 0; ctx.Err() == nil; job++ {
		if err := send(ctx, picker, job); errors.Is(err, livelist.ErrNoAddress) {
			fmt.Println("job", job, "has no executor")
		} else if err != nil {
			fmt.Println("job", job, "failed:", err)
		}
		time.Sleep(time.Second)
	}
}
