package main

// These are the driver's commands that send jobs, or tell of them.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"livelist"
)

func policy(way, maxPicks string) livelist.Query {
	return livelist.Query{LeastBusy: way == "least-busy", MaxPicks: number(maxPicks)}
}

func describe(one livelist.Endpoint) string {
	text := fmt.Sprintf("%s=%d", one.Address, one.Weight)
	for _, name := range slices.Sorted(maps.Keys(one.Labels)) {
		text += "," + name + "=" + one.Labels[name]
	}
	return text
}

func (d *driver) noteList(list []livelist.Endpoint) {
	var each []string
	for _, one := range list {
		each = append(each, describe(one))
	}
	d.changes.Store(fmt.Sprint(d.changes.Load(), each))
}

func (d *driver) counts() string {
	var rows []string
	counts := d.picker.Counts()
	for _, address := range slices.Sorted(maps.Keys(counts)) {
		one := counts[address]
		isEjected := map[bool]int{true: 1}[one.IsEjected]
		rows = append(rows, fmt.Sprintf("%s=%d/%d/%d/%d/%d/%d", address, one.Picks, one.Retries, one.Failures, one.Ejections, one.Busy, isEjected))
	}
	return strings.Join(rows, " ")
}

func post(address string) error {
	reply, err := http.Post("http://"+address+"/job", "text/plain", nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.ReadAll(reply.Body)
	switch reply.StatusCode {
	case http.StatusOK:
		return err
	case http.StatusServiceUnavailable:
		return fmt.Errorf("%s: %w", reply.Status, livelist.ErrTryAnother)
	}
	return errors.New(reply.Status)
}

func call(address string) error {
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	_, err = health.NewHealthClient(connection).Check(context.Background(), &health.HealthCheckRequest{})
	return err
}

func (d *driver) runJob(ctx context.Context, args []string) (string, error) {
	send := map[string]func(string) error{"http": post, "grpc": call}[args[0]]
	options := livelist.RunOptions{
		Key: strings.TrimPrefix(args[1], "-"), Idempotent: args[2] == "1", Timeout: time.Duration(number(args[3])) * time.Millisecond,
	}
	var tried []string
	err := d.picker.RunWith(ctx, options, func(address string) error {
		tried = append(tried, address)
		return send(address)
	})
	if tried == nil {
		return "", err
	}
	return map[bool]string{true: "done ", false: "failed "}[err == nil] + strings.Join(tried, " "), nil
}

func (d *driver) send(ctx context.Context, how string, job func(string) error) error {
	if how == "run" {
		return d.picker.Run(ctx, job)
	}
	pick, err := d.picker.Pick(ctx)
	if err != nil {
		return err
	}
	defer pick.Release()
	return job(pick.Address)
}

func (d *driver) sendJobs(ctx context.Context, how string, end time.Time) (outcomes []string) {
	for time.Now().Before(end) {
		var outcome string
		err := d.send(ctx, how, func(address string) error {
			outcome = address
			return post(address)
		})
		if err != nil {
			outcome = "failed"
			time.Sleep(50 * time.Millisecond)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

func (d *driver) load(ctx context.Context, how string, senders, millis int) string {
	end := time.Now().Add(time.Duration(millis) * time.Millisecond)
	results := make(chan []string)
	for range senders {
		go func() { results <- d.sendJobs(ctx, how, end) }()
	}
	var all []string
	for range senders {
		all = append(all, <-results...)
	}
	return strings.Join(all, " ")
}

func (d *driver) time(ctx context.Context, how string, count int) (string, error) {
	started := time.Now()
	for range count {
		if err := d.send(ctx, how, func(string) error { return nil }); err != nil {
			return "", err
		}
	}
	return fmt.Sprint(time.Since(started).Nanoseconds() / int64(count)), nil
}
