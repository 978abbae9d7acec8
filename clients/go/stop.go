package livelist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	pb "livelist/v1"
)

const (
	defaultWait = 45 * time.Second
	// A stop that takes longer than quietWait says whom it is waiting for.
	quietWait = time.Second
	// slack is for an answer, after the time that the server was asked to wait.
	slack = 1500 * time.Millisecond
	// A close with no deadline gives up on a frozen registry after this long, so that Docker need not kill it.
	frozenAfter = 6500 * time.Millisecond
)

// StopAndWait takes the instance off the list for good, and returns nil once every scheduler has let go
// of it, or is in [Registration.GivenUp]. It waits until the deadline of ctx, or else for 45 s, and keeps
// trying while no server answers.
func (r *Registration) StopAndWait(ctx context.Context) error { return r.stopAndWait(ctx, time.Hour) }

// Close calls StopAndWait, and then deregisters even if ctx is done, which takes at most 3 s more. If ctx
// has no deadline, it waits only 7 s for a registry that is frozen.
func (r *Registration) Close(ctx context.Context) error {
	ifFrozen := frozenAfter
	if _, ok := ctx.Deadline(); ok {
		ifFrozen = time.Hour
	}
	waited := r.stopAndWait(ctx, ifFrozen)
	r.mu.Lock()
	wasLeaving := r.isLeaving
	patience := time.Second
	if r.state.Registered {
		patience = 3 * time.Second
	}
	r.isLeaving = true
	r.state = State{Err: ErrClosed}
	r.tell()
	r.mu.Unlock()
	if wasLeaving {
		<-r.stopped
		return waited
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	request := &pb.DeregisterRequest{Group: r.client.config.Group, Appname: r.executor.App, Address: r.Address(), InstanceId: r.id}
	left := r.client.call(ctx, func(ctx context.Context, to *grpc.ClientConn, option grpc.CallOption) error {
		_, err := pb.NewRegistryClient(to).Deregister(ctx, request, option)
		return err
	})
	// Had the stream closed first, the registry would have taken that for a crash.
	r.stop()
	<-r.stopped
	if left == nil {
		slog.Info("livelist: it has stopped", "address", r.Address())
	}
	return errors.Join(waited, left)
}

// GivenUp returns whom the last wait gave up on: schedulers that fell silent, and may still send jobs.
func (r *Registration) GivenUp() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.givenUp)
}

func (r *Registration) stopAndWait(ctx context.Context, ifFrozen time.Duration) error {
	r.changeStatus(func() { r.isStopping = true })
	r.stopChecks()
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultWait)
		defer cancel()
	}
	result, err := r.wait(ctx, time.Now().Add(ifFrozen))
	r.noteGivenUp(result)
	if !result.GetDone() {
		return errors.Join(ErrNotDone, err)
	}
	return nil
}

func (r *Registration) wait(ctx context.Context, endIfFrozen time.Time) (*pb.WaitResult, error) {
	end, _ := ctx.Deadline()
	mark := r.look().mark
	longest := quietWait
	var between pauses
	for {
		now, err := r.waitForAServer(ctx, endIfFrozen)
		if err != nil {
			return nil, err
		}
		result, err := r.askToWait(ctx, now, mark, min(max(time.Until(end), time.Millisecond), longest))
		switch {
		case ctx.Err() != nil || isRefusal(afterItHasWorked(err)) || err != nil && now.isOver:
			return result, err
		case err != nil:
			between.wait(ctx)
		case result.GetDone() || result.GetStillListed() != "" || longest > quietWait:
			return result, nil
		default:
			slog.Info("livelist: the stop is waiting for", "address", r.Address(), "whom", waitedFor(result))
			longest = time.Hour
		}
	}
}

// waitForAServer goes by the stream, which shows when one answers.
func (r *Registration) waitForAServer(ctx context.Context, endIfFrozen time.Time) (look, error) {
	for {
		now := r.look()
		if now.Registered || now.isOver {
			return now, nil
		}
		// No scheduler has an instance that was never registered.
		if now.Err != nil && now.mark == nil {
			return now, now.Err
		}
		var frozen <-chan time.Time
		if isSilence(now.Err) {
			frozen = time.After(max(time.Until(endIfFrozen), time.Until(now.lostAt.Add(slack))))
		}
		select {
		case <-now.changed:
		case <-frozen:
			return now, now.Err
		case <-ctx.Done():
			return now, errors.Join(ctx.Err(), now.Err)
		}
	}
}

// askToWait gives the call up if the registration's stream fails meanwhile.
func (r *Registration) askToWait(ctx context.Context, now look, mark *pb.StoreMark, span time.Duration) (result *pb.WaitResult, err error) {
	calling, cancel := context.WithTimeout(context.WithoutCancel(ctx), span+slack)
	defer cancel()
	// The server answers at the deadline, so only a cancellation ends the call early.
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	go func() {
		for seen := now; seen.Registered || seen.isOver; seen = r.look() {
			select {
			case <-seen.changed:
			case <-calling.Done():
				return
			}
		}
		cancel()
	}()
	request := &pb.StopAndWaitRequest{
		Group: r.client.config.Group, Appname: r.executor.App, Address: r.Address(), InstanceId: r.id,
		WaitMillis: uint32(span.Milliseconds()), LastMark: mark,
	}
	err = r.client.call(calling, func(ctx context.Context, to *grpc.ClientConn, option grpc.CallOption) error {
		reply, err := pb.NewWatchersClient(to).StopAndWait(ctx, request, option)
		result = reply.GetWait()
		return err
	})
	return result, err
}

func waitedFor(result *pb.WaitResult) string {
	names := result.GetSilentReplicas()
	for _, watcher := range result.GetWatchers() {
		names = append(names, cmp.Or(watcher.Name, watcher.Origin))
	}
	return cmp.Or(strings.Join(names, ", "), "the registry to know its schedulers")
}

func (r *Registration) noteGivenUp(result *pb.WaitResult) {
	names := result.GetGivenUpNames()
	if unnamed := int(result.GetWatchersGivenUp()) - len(names); unnamed > 0 {
		names = append(names, fmt.Sprintf("%d unnamed", unnamed))
	}
	if len(names) > 0 {
		slog.Warn("livelist: the wait gave up on schedulers, which may still send jobs", "address", r.Address(), "schedulers", strings.Join(names, ", "))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.givenUp = names
}
