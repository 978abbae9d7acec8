package livelist

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// firstPatience is for a first answer, until a server has said how often it speaks.
const firstPatience = 5 * time.Second

var errSilent = errors.New("the server has fallen silent")

// RefusedError is a refusal for good, after which the library has stopped trying.
type RefusedError struct {
	Message string
	// Replaced tells that another process has taken the address.
	Replaced bool
}

func (e *RefusedError) Error() string { return e.Message }

func isRefusal(err error) bool {
	var refusal *RefusedError
	return errors.As(err, &refusal)
}

// errorOf tells the registry's refusals from a proxy's, which have the same codes and may be gone in a second.
func errorOf(err error, trailer metadata.MD) error {
	final := []codes.Code{codes.InvalidArgument, codes.FailedPrecondition, codes.Unauthenticated, codes.PermissionDenied}
	if reason := trailer.Get("livelist-refusal"); len(reason) > 0 && slices.Contains(final, status.Code(err)) {
		return &RefusedError{status.Convert(err).Message(), reason[0] == "replaced"}
	}
	return err
}

// A connection is never made again: gRPC's own backoff would grow past the timeout.
type connection struct {
	*grpc.ClientConn
	client *Client
	turn   uint32
	socket net.Conn
}

func (c *Client) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	made := &connection{client: c, turn: c.turn.Load()}
	targets, err := c.targets(ctx)
	if err != nil {
		return nil, err
	}
	to, security := targets[int(made.turn)%len(targets)], insecure.NewCredentials()
	if to.server.Scheme == "https" {
		config, err := c.tls()
		if err != nil {
			return nil, err
		}
		security = credentials.NewTLS(config)
	}
	if made.socket, err = new(net.Dialer).DialContext(ctx, "tcp", to.address); err != nil {
		made.failed()
		return nil, err
	}
	once := make(chan net.Conn, 1)
	once <- made.socket
	close(once)
	dial := func(context.Context, string) (net.Conn, error) {
		if socket, ok := <-once; ok {
			return socket, nil
		}
		return nil, net.ErrClosed
	}
	made.ClientConn, err = grpc.NewClient("passthrough:///"+to.server.Host, grpc.WithContextDialer(dial), grpc.WithTransportCredentials(security))
	if err != nil {
		return nil, errors.Join(err, made.socket.Close())
	}
	return made, nil
}

// failed moves the client on, unless another user of this server has done so already.
func (c *connection) failed() { c.client.turn.CompareAndSwap(c.turn, c.turn+1) }

func (c *connection) close() {
	_, _ = c.Close(), c.socket.Close()
}

func (c *Client) withToken(ctx context.Context) context.Context {
	if c.config.Token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.config.Token)
}

// call tries each address once.
func (c *Client) call(ctx context.Context, call func(context.Context, *connection, grpc.CallOption) error) error {
	targets, err := c.targets(ctx)
	for range targets {
		var to *connection
		if to, err = c.connect(ctx); err != nil {
			continue
		}
		var trailer metadata.MD
		err = call(c.withToken(ctx), to, grpc.Trailer(&trailer))
		to.close()
		if err = errorOf(err, trailer); err == nil || isRefusal(err) {
			break
		}
		to.failed()
	}
	return err
}

// A stream is a two-way call on a connection of its own. Only one goroutine may send on it.
type stream[Request, Reply any] struct {
	*connection
	grpc.BidiStreamingClient[Request, Reply]
	// replies is closed at the end of the call, when err says why.
	replies chan *Reply
	err     error
	cancel  context.CancelFunc
}

type starter[Request, Reply any] func(context.Context, *connection) (grpc.BidiStreamingClient[Request, Reply], error)

// open returns once the connection can take requests. The stream outlives ctx.
func open[Request, Reply any](ctx context.Context, c *Client, patience time.Duration, start starter[Request, Reply]) (*stream[Request, Reply], error) {
	to, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(c.withToken(context.WithoutCancel(ctx)))
	s := &stream[Request, Reply]{connection: to, replies: make(chan *Reply, 1), cancel: cancel}
	// A frozen server still accepts connections.
	defer time.AfterFunc(patience, cancel).Stop()
	if s.BidiStreamingClient, err = start(ctx, to); err != nil {
		s.failed()
		s.end()
		return nil, err
	}
	go func() {
		defer close(s.replies)
		for {
			reply, err := s.Recv()
			if err != nil {
				s.err = errorOf(err, s.Trailer())
				return
			}
			select {
			case s.replies <- reply:
			case <-ctx.Done():
			}
		}
	}()
	return s, nil
}

// send leaves an error to show as the end of the replies, which has the cause.
func (s *stream[Request, Reply]) send(request *Request) { _ = s.Send(request) }

func (s *stream[Request, Reply]) end() {
	s.cancel()
	s.close()
}

// keepTrying runs one session after another, until ctx is done or one is refused. A session tells
// whether it got going. If not, the next pause is longer.
func keepTrying(ctx context.Context, session func() (bool, error)) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 75 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 1500 * time.Millisecond}
	for ctx.Err() == nil {
		gotGoing, err := session()
		if isRefusal(err) {
			return
		}
		if gotGoing {
			pauses.Reset()
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
		}
	}
}

func randomID() uint64 { return rand.Uint64() | 1 }

func millis(count uint32) time.Duration { return time.Duration(count) * time.Millisecond }

// poke wakes whoever waits on a channel with room for one.
func poke(news chan struct{}) {
	select {
	case news <- struct{}{}:
	default:
	}
}
