// A scheduler that sends a job every second to the executors of billing, in turn.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"livelist"
)

var web = http.Client{Timeout: 3 * time.Second}

func send(job int, address string) error {
	reply, err := web.Post("http://"+address+"/job", "text/plain", strings.NewReader(fmt.Sprint("job ", job)))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	text, err := io.ReadAll(reply.Body)
	fmt.Printf("job %d at %s: %s\n", job, address, text)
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
		// If an executor refuses the connection, the job goes to another.
		err := picker.Run(ctx, func(address string) error { return send(job, address) })
		if errors.Is(err, livelist.ErrNoAddress) {
			fmt.Println("job", job, "has no executor")
		} else if err != nil {
			fmt.Println("job", job, "failed:", err)
		}
		time.Sleep(time.Second)
	}
}
