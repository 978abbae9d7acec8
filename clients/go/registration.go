package livelist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc"
	pb "livelist/v1"
)

const (
	defaultWeight = 100
	maxWeight     = 10_000
	warmUpSteps   = 5
	defaultWait   = 45 * time.Second
)

// ErrNotDone tells that some scheduler had not let go when a wait ended, so jobs may still come.
var ErrNotDone = errors.New("livelist: jobs may still come")

// Executor is what to register.
type Executor struct {
	App string
	// Address is where schedulers reach it. If that is empty, it is Port of [Client.OwnAddress].
	Address string
	Port    uint16
	Labels  map[string]string
	// Weight is from 1 to 10,000. Left out, it is 100.
	Weight uint32
	// WarmUp is the time over which it goes from a tenth of its weight to all of it.
	WarmUp time.Duration
	// Unhealthy keeps it off the list until [Registration.SetHealthy].
	Unhealthy bool
	// OnChange is called on the library's goroutine, and must not block.
	OnChange func(State)
}

// State is the registry's last word on an instance.
type State struct {
	Registered bool
	// Drained tells that an operator keeps it off the list, by a drain or by a manual list that it is not on.
	Drained bool
	// Err is why it is not registered. It may be a [*RefusedError].
	Err error
}

// Registration keeps an executor registered until it is closed.
type Registration struct {
	client   *Client
	executor Executor
	id       string
	stop     context.CancelFunc
	stopped  chan struct{}
	// news tells of a new status.
	news chan struct{}

	mu      sync.Mutex
	status  string
	state   State
	closing bool
	// changed is closed, and replaced, with each new state.
	changed chan struct{}

	// These belong to the goroutine that keeps it registered.
	stream   *stream[pb.KeepAliveRequest, pb.AttachResponse]
	patience time.Duration
	listedAt time.Time
}

// Attach returns at once, and keeps trying until a server answers. ctx only limits the looking up of
// the executor's own address.
func (c *Client) Attach(ctx context.Context, executor Executor) (*Registration, error) {
	if executor.Address == "" && executor.Port != 0 {
		var err error
		if executor.Address, err = c.OwnAddress(ctx, executor.Port); err != nil {
			return nil, err
		}
	}
	executor.Weight, executor.Labels = cmp.Or(executor.Weight, defaultWeight), maps.Clone(executor.Labels)
	ctx, stop := context.WithCancel(context.Background())
	r := &Registration{
		client: c, executor: executor, id: fmt.Sprintf("%016x", randomID()), stop: stop, patience: firstPatience,
		stopped: make(chan struct{}), news: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	r.SetHealthy(!executor.Unhealthy)
	go func() {
		defer close(r.stopped)
		keepTrying(ctx, func() (bool, error) { return r.session(ctx) })
		r.replaceStream(nil)
	}()
	return r, nil
}

// Address returns what is registered.
func (r *Registration) Address() string { return r.executor.Address }

// State returns the registry's last word.
func (r *Registration) State() State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

// WaitRegistered returns once the instance is registered or refused, or ctx is done.
func (r *Registration) WaitRegistered(ctx context.Context) error {
	for {
		r.mu.Lock()
		state, changed := r.state, r.changed
		r.mu.Unlock()
		if state.Registered || isRefusal(state.Err) {
			return state.Err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), state.Err)
		}
	}
}

// SetHealthy takes the instance off the list, or puts it back. It stays registered.
func (r *Registration) SetHealthy(healthy bool) {
	r.setStatus(map[bool]string{true: "serving", false: "unhealthy"}[healthy])
}

func (r *Registration) setStatus(status string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status != "stopping" {
		r.status = status
		poke(r.news)
	}
}

// StopAndWait takes the instance off the list for good, and returns nil once every scheduler has let go
// of it. It waits until the deadline of ctx, or else for 45 s.
func (r *Registration) StopAndWait(ctx context.Context) error {
	r.setStatus("stopping")
	end, ok := ctx.Deadline()
	if !ok {
		end = time.Now().Add(defaultWait)
	}
	var reply *pb.WaitResponse
	err := r.client.call(ctx, func(ctx context.Context, to *connection, option grpc.CallOption) (err error) {
		left := min(max(time.Until(end), time.Millisecond), time.Hour)
		ctx, cancel := context.WithTimeout(ctx, left+firstPatience)
		defer cancel()
		reply, err = pb.NewWatchersClient(to).StopAndWait(ctx, &pb.StopAndWaitRequest{
			Group: r.client.config.Group, Appname: r.executor.App, Address: r.Address(), InstanceId: r.id, WaitMillis: uint32(left.Milliseconds()),
		}, option)
		return err
	})
	if !reply.GetWait().GetDone() {
		return errors.Join(ErrNotDone, err)
	}
	return nil
}

// Close calls StopAndWait, and then deregisters even if ctx is done.
func (r *Registration) Close(ctx context.Context) error {
	waited := r.StopAndWait(ctx)
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	left := r.client.call(context.WithoutCancel(ctx), func(ctx context.Context, to *connection, option grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, firstPatience)
		defer cancel()
		_, err := pb.NewRegistryClient(to).Deregister(ctx, &pb.DeregisterRequest{
			Group: r.client.config.Group, Appname: r.executor.App, Address: r.Address(), InstanceId: r.id,
		}, option)
		return err
	})
	// Had the stream closed first, the registry would have taken that for a crash.
	r.stop()
	<-r.stopped
	return errors.Join(waited, left)
}

func (r *Registration) setState(state State) {
	r.mu.Lock()
	old, closing := r.state, r.closing
	r.state = state
	close(r.changed)
	r.changed = make(chan struct{})
	r.mu.Unlock()
	isSame := old.Registered == state.Registered && old.Drained == state.Drained && (old.Err == nil) == (state.Err == nil)
	if closing || isSame && !isRefusal(state.Err) {
		return
	}
	if isRefusal(state.Err) {
		slog.Warn("livelist: not registered", "address", r.Address(), "cause", state.Err)
	}
	if r.executor.OnChange != nil {
		r.executor.OnChange(state)
	}
}

// renewal returns what is to be said now, and the time until the warm-up's next step.
func (r *Registration) renewal() (*pb.RenewRequest, time.Duration) {
	weight, untilNext := r.executor.Weight, time.Hour
	if interval := r.executor.WarmUp / warmUpSteps; interval > 0 && weight <= maxWeight {
		var step time.Duration
		if !r.listedAt.IsZero() {
			elapsed := time.Since(r.listedAt)
			if step = min(elapsed/interval, warmUpSteps); step < warmUpSteps {
				untilNext = (step+1)*interval - elapsed
			}
		}
		weight = (weight*(10+18*uint32(step)) + 99) / 100
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return &pb.RenewRequest{
		Group: r.client.config.Group, Appname: r.executor.App, Address: r.Address(), InstanceId: r.id, Status: r.status, Weight: &weight,
	}, untilNext
}

func (r *Registration) replaceStream(next *stream[pb.KeepAliveRequest, pb.AttachResponse]) {
	if r.stream != nil && r.stream != next {
		r.stream.end()
	}
	r.stream = next
}

func (r *Registration) session(ctx context.Context) (answered bool, err error) {
	s, err := open(ctx, r.client, r.patience, func(ctx context.Context, to *connection) (pb.Liveness_KeepAliveClient, error) {
		return pb.NewLivenessClient(to).KeepAlive(ctx)
	})
	if err == nil {
		err = r.keepAlive(ctx, s)
		if !isRefusal(err) && ctx.Err() == nil {
			s.failed()
		}
		if answered = r.stream == s; !answered {
			s.end()
		}
	}
	r.setState(State{Err: err})
	return answered, err
}

func (r *Registration) keepAlive(ctx context.Context, s *stream[pb.KeepAliveRequest, pb.AttachResponse]) error {
	said, _ := r.renewal()
	s.send(&pb.KeepAliveRequest{Attach: &pb.AttachRequest{
		LocalAddress: s.socket.LocalAddr().String(),
		Instance: &pb.RegisterRequest{
			Group: said.Group, Appname: said.Appname, Address: said.Address, InstanceId: said.InstanceId,
			Status: said.Status, Weight: said.Weight, Labels: r.executor.Labels,
		},
	}})
	pulse, period, untilStep := time.Hour, time.Hour, time.Hour
	sentAt, renewedAt, silence := time.Now(), time.Now(), time.NewTimer(r.patience)
	defer silence.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-silence.C:
			return errSilent
		case reply, ok := <-s.replies:
			if !ok {
				return s.err
			}
			// The last stream may only be slow, so it stays open until this one has answered.
			r.replaceStream(s)
			pulse, period = millis(reply.PulseMillis), millis(reply.RenewMillis)
			r.patience = max(pulse, time.Second)
			silence.Reset(pulse * 5 / 2)
			drained := reply.Drained || reply.OffManualList
			if r.listedAt.IsZero() && !drained && said.Status == "serving" {
				r.listedAt = time.Now()
			}
			r.setState(State{Registered: true, Drained: drained})
		case <-r.news:
		case <-time.After(min(pulse-time.Since(sentAt), untilStep)):
		}
		var now *pb.RenewRequest
		now, untilStep = r.renewal()
		isDue := time.Since(sentAt) >= pulse
		if now.Status != said.Status || *now.Weight != *said.Weight || isDue && time.Since(renewedAt)+pulse > period {
			said, sentAt, renewedAt = now, time.Now(), time.Now()
			s.send(&pb.KeepAliveRequest{Renew: now})
		} else if isDue {
			sentAt = time.Now()
			s.send(&pb.KeepAliveRequest{})
		}
	}
}
