// An executor on net/http, on $PORT.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"livelist"
)

func check(err error) {
	if err != nil && err != http.ErrServerClosed {
		log.Fatal(err)
	}
}

func main() {
	port, err := strconv.ParseUint(os.Getenv("PORT"), 10, 16)
	check(err)
	http.HandleFunc("POST /job", func(response http.ResponseWriter, _ *http.Request) {
		time.Sleep(20 * time.Millisecond)
		fmt.Fprint(response, "done")
	})
	server := &http.Server{Addr: fmt.Sprint(":", port)}
	go func() { check(server.ListenAndServe()) }()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := livelist.NewClient(livelist.Config{})
	check(err)
	registration, err := client.Attach(ctx, livelist.Executor{App: "billing", Port: uint16(port)})
	check(err)
	<-ctx.Done()
	if err := registration.Close(context.Background()); err != nil {
		log.Print(err)
	}
	check(server.Shutdown(context.Background()))
}
