// Package connection has what any client of livelist needs: its settings, and a loop that retries.
package connection

import (
	"context"
	"math/rand"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Setting returns an environment variable, or else its default.
func Setting(name, otherwise string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	return otherwise
}

// Servers are the replicas: host:port, joined by commas.
var Servers = strings.Split(Setting("LIVELIST_SERVER", "127.0.0.1:50051"), ",")

// Open makes a new connection, and the context for its calls. For TLS, give it credentials.
func Open(server string) (*grpc.ClientConn, context.Context, error) {
	// A stream must not get a context that a signal cancels: closing it looks like a crash.
	token := "Bearer " + os.Getenv("LIVELIST_TOKEN")
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", token)
	conn, err := grpc.Dial(strings.TrimSpace(server), grpc.WithInsecure())
	return conn, ctx, err
}

// Receive reads a stream's next message, and fails if none comes within patience.
func Receive(stream grpc.ClientStream, message interface{}, patience time.Duration) error {
	received := make(chan error, 1)
	go func() {
		err := stream.RecvMsg(message)
		if err != nil && isFinal(err, stream.Trailer()) {
			err = Refusal{err}
		}
		received <- err
	}()
	select {
	case err := <-received:
		return err
	case <-time.After(patience):
		return context.DeadlineExceeded
	}
}

// Refusal is an error that any server would give again.
type Refusal struct{ error }

func isFinal(err error, trailer metadata.MD) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.Unauthenticated, codes.PermissionDenied:
		// A proxy's 401 or 403 has the same code, but not this trailer.
		return len(trailer.Get("livelist-refusal")) > 0
	}
	return false
}

// KeepCalling tries the servers in turn until livelist refuses for good. Each call should Open a
// connection of its own, since an old one may wait two minutes before it reconnects.
func KeepCalling(call func(server string) error) error {
	random := rand.New(rand.NewSource(time.Now().UnixNano()))
	for turn := random.Intn(len(Servers)); ; turn++ {
		if refusal, final := call(Servers[turn%len(Servers)]).(Refusal); final {
			return refusal
		}
		time.Sleep(time.Duration(100+random.Intn(900)) * time.Millisecond)
	}
}
