// An executor of the app billing. A job is an HTTP POST.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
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

func runJob(reply http.ResponseWriter, request *http.Request) {
	job, err := io.ReadAll(request.Body)
	if err != nil {
		http.Error(reply, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Println("ran", string(job))
	fmt.Fprint(reply, "done")
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := livelist.NewClient(livelist.Config{})
	check(err)
	// Listen first: jobs may come the moment that the address is listed.
	listener, err := net.Listen("tcp", ":0")
	check(err)
	http.HandleFunc("POST /job", runJob)
	go func() { check(http.Serve(listener, nil)) }()

	port := uint16(listener.Addr().(*net.TCPAddr).Port)
	registration, err := client.Attach(ctx, livelist.Executor{App: "billing", Port: port})
	check(err)
	check(registration.WaitRegistered(ctx))
	fmt.Println("taking jobs at", registration.Address())
	<-ctx.Done()
	// Jobs are still taken until every scheduler has let go of the address.
	check(registration.Close(context.Background()))
}
