package livelist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	pb "livelist/v1"
)

const (
	warmUpSteps = 5
	// A listener that is further behind than this misses the oldest changes.
	untoldStates = 16
)

// State is an instance's state, as of the registry's last answer.
type State struct {
	Registered bool
	// Drained tells that an operator keeps it off the list, by a drain or by a manual list that it is not on.
	Drained bool
	// Err is why it is not registered. It may be a [*RefusedError].
	Err error
}

// Registration keeps an executor registered until it is closed. Any goroutine may use it.
type Registration struct {
	client           *Client
	executor         Executor
	id               string
	stop, stopChecks context.CancelFunc
	stopped          chan struct{}
	// news tells of a new status.
	news   chan struct{}
	untold chan State

	mu                                  sync.Mutex
	isHealthy, passesChecks, isStopping bool
	state                               State
	lostAt                              time.Time
	// isLeaving is set once its deregistration has begun.
	isLeaving bool
	// mark is from the last answer. It is nil until a server has taken the instance.
	mark    *pb.StoreMark
	givenUp []string
	// changed is closed, and replaced, with each failure and each new state.
	changed chan struct{}

	// These belong to the goroutine that keeps it registered.
	stream   *stream[pb.KeepAliveRequest, pb.AttachResponse]
	patience time.Duration
	listedAt time.Time
}

// Attach returns at once, and keeps trying until a server answers. ctx only limits the looking up of
// the executor's own address. The processes of one machine that attach one address hold it together.
func (c *Client) Attach(ctx context.Context, executor Executor) (*Registration, error) {
	if executor.Address == "" && executor.Port != 0 {
		var err error
		if executor.Address, err = c.OwnAddress(ctx, executor.Port); err != nil {
			return nil, err
		}
	}
	if err := executor.check(); err != nil {
		return nil, err
	}
	executor.Address = strings.TrimSpace(executor.Address)
	executor.Weight = cmp.Or(executor.Weight, defaultWeight)
	executor.Labels = maps.Clone(executor.Labels)
	ctx, stop := context.WithCancel(context.Background())
	checking, stopChecks := context.WithCancel(ctx)
	r := &Registration{
		client:     c,
		executor:   executor,
		id:         fmt.Sprintf("%016x", randomID()),
		stop:       stop,
		stopChecks: stopChecks,
		stopped:    make(chan struct{}),
		news:       make(chan struct{}, 1),
		untold:     make(chan State, untoldStates),
		isHealthy:  !executor.Unhealthy,
		changed:    make(chan struct{}),
		patience:   firstPatience,
	}
	go r.run(ctx, checking)
	go func() {
		for state := range r.untold {
			if executor.OnChange != nil {
				executor.OnChange(state)
			}
		}
	}()
	return r, nil
}

func (r *Registration) run(ctx, checking context.Context) {
	defer close(r.stopped)
	defer close(r.untold)
	defer r.stop()
	checked := make(chan struct{}, 1)
	own := checks{address: r.Address(), port: localPort(r.Address()), healthCheck: r.executor.HealthCheck}
	go own.run(checking, func(passes bool) {
		r.changeStatus(func() { r.passesChecks = passes })
		poke(checked)
	})
	select {
	case <-checked:
	case <-checking.Done():
	}
	keepTrying(ctx, func() (bool, error) { return r.session(ctx) })
	r.replaceStream(nil)
}

// Address returns what is registered.
func (r *Registration) Address() string { return r.executor.Address }

// State returns the state in the registry's last answer.
func (r *Registration) State() State { return r.look().State }

// A look is what is known at one moment, with a channel that is closed when that changes.
type look struct {
	State
	lostAt  time.Time
	mark    *pb.StoreMark
	changed chan struct{}
	// isOver tells that there will be no stream any more.
	isOver bool
}

func (r *Registration) look() look {
	r.mu.Lock()
	defer r.mu.Unlock()
	return look{r.state, r.lostAt, r.mark, r.changed, r.isLeaving || isRefusal(r.state.Err)}
}

// WaitRegistered returns once the instance is registered, refused or closed, or ctx is done.
func (r *Registration) WaitRegistered(ctx context.Context) error {
	for {
		now := r.look()
		if now.Registered || now.isOver {
			return now.Err
		}
		select {
		case <-now.changed:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), now.Err)
		}
	}
}

// SetHealthy takes the instance off the list, or puts it back. It stays registered.
func (r *Registration) SetHealthy(healthy bool) { r.changeStatus(func() { r.isHealthy = healthy }) }

func (r *Registration) changeStatus(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	poke(r.news)
}

// status needs the lock.
func (r *Registration) status() string {
	switch {
	case r.isStopping:
		return "stopping"
	case r.isHealthy && r.passesChecks:
		return "serving"
	}
	return "unhealthy"
}

// tell needs the lock.
func (r *Registration) tell() {
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Registration) setState(state State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isLeaving {
		return
	}
	old := r.state
	r.state = state
	if old.Registered && !state.Registered {
		r.lostAt = time.Now()
	}
	isSame := old.Registered == state.Registered && old.Drained == state.Drained && (old.Err == nil) == (state.Err == nil)
	if !isSame || state.Err != nil {
		r.tell()
	}
	switch {
	case isRefusal(state.Err):
		slog.Warn("livelist: not registered", "address", r.Address(), "cause", state.Err)
	case isSame:
		return
	case state.Drained:
		slog.Info("livelist: it is drained", "address", r.Address())
	case state.Registered && old.Drained:
		slog.Info("livelist: it is no longer drained", "address", r.Address())
	}
	if len(r.untold) == untoldStates {
		select {
		case <-r.untold:
		default:
		}
	}
	r.untold <- state
}

// renewal returns what is to be said now, and the time until the warm-up's next step.
func (r *Registration) renewal() (*pb.RenewRequest, time.Duration) {
	weight := r.executor.Weight
	untilNext := time.Hour
	if interval := r.executor.WarmUp / warmUpSteps; interval > 0 {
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
		Group: r.client.config.Group, Appname: r.executor.App, Address: r.Address(), InstanceId: r.id, Status: r.status(), Weight: &weight,
	}, untilNext
}

func (r *Registration) replaceStream(next *stream[pb.KeepAliveRequest, pb.AttachResponse]) {
	if r.stream != nil {
		r.stream.end()
	}
	r.stream = next
}

func (r *Registration) session(ctx context.Context) (answered bool, err error) {
	s, err := open(ctx, r.client, r.patience, func(ctx context.Context, to *grpc.ClientConn) (pb.Liveness_KeepAliveClient, error) {
		return pb.NewLivenessClient(to).KeepAlive(ctx)
	})
	if err == nil {
		err = r.keepAlive(ctx, s)
		now := r.look()
		if now.mark != nil {
			err = afterItHasWorked(err)
		}
		if !isRefusal(err) && !now.isOver {
			s.failed(err)
		}
		if answered = r.stream == s; !answered {
			s.end()
		}
	}
	r.setState(State{Err: err})
	return answered, err
}

func (r *Registration) firstRequest(said *pb.RenewRequest, localAddress string) *pb.KeepAliveRequest {
	runningFor := uint64(time.Since(r.client.madeAt).Milliseconds())
	machine, _ := os.Hostname()
	instance := &pb.RegisterRequest{
		Group: said.Group, Appname: said.Appname, Address: said.Address, InstanceId: said.InstanceId,
		Status: said.Status, Weight: said.Weight, Labels: r.executor.Labels,
	}
	if timeout := seconds(r.executor.Timeout, 0); timeout != nil {
		instance.TtlSeconds = *timeout
	}
	return &pb.KeepAliveRequest{
		SuspectAfterSeconds: seconds(r.executor.SuspectAfter, Never),
		LastMark:            r.look().mark,
		Attach: &pb.AttachRequest{
			Instance:         instance,
			GraceSeconds:     seconds(r.executor.Grace, NoGrace),
			LocalAddress:     localAddress,
			RunningForMillis: &runningFor,
			Machine:          machine,
		},
	}
}

func (r *Registration) setMark(mark *pb.StoreMark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mark == nil {
		slog.Info("livelist: it is attached", "address", r.Address(), "app", r.executor.App)
	}
	r.mark = cmp.Or(mark, &pb.StoreMark{})
}

func (r *Registration) keepAlive(ctx context.Context, s *stream[pb.KeepAliveRequest, pb.AttachResponse]) error {
	said, _ := r.renewal()
	s.send(r.firstRequest(said, s.socket.LocalAddr().String()))
	pulse := time.Hour
	period := time.Hour
	untilStep := time.Hour
	sentAt := time.Now()
	renewedAt := sentAt
	silence := time.NewTimer(r.patience)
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
			if r.stream != s {
				// The last stream may only be slow, so it has stayed open until this one has answered.
				r.replaceStream(s)
				s.answered()
			}
			r.setMark(reply.Mark)
			pulse = millis(reply.PulseMillis)
			period = millis(reply.RenewMillis)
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
			said = now
			sentAt = time.Now()
			renewedAt = sentAt
			s.send(&pb.KeepAliveRequest{Renew: now})
		} else if isDue {
			sentAt = time.Now()
			s.send(&pb.KeepAliveRequest{})
		}
	}
}
