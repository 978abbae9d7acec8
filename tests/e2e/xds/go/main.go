// Calls a target 50 times a second with no retry, and prints who answered.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func call(channel *grpc.ClientConn) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	var reply wrapperspb.StringValue
	if channel.Invoke(ctx, "/Worker/Who", &wrapperspb.StringValue{}, &reply) != nil {
		reply.Value = "failed"
	}
	fmt.Println(reply.Value)
}

func main() {
	channel, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry())
	if err != nil {
		log.Fatal(err)
	}
	for range time.Tick(20 * time.Millisecond) {
		go call(channel)
	}
}
