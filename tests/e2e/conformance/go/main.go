// Lets the conformance suite drive the Go library.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"livelist"
)

type driver struct {
	client *livelist.Client
	own    *livelist.Registration
	heard  atomic.Value
	picker *livelist.Picker
	held   []livelist.Pick
	many   []*livelist.Picker
	closes bool
	// changes are the lists that its picker has told of.
	changes atomic.Value
}

func label(text string) map[string]string {
	if name, value, found := strings.Cut(text, "="); found {
		return map[string]string{name: value}
	}
	return nil
}

func number(text string) int {
	parsed, _ := strconv.Atoi(text)
	return parsed
}

func (d *driver) hear(state livelist.State) {
	d.heard.Store(state)
	if d.closes && state.Drained {
		_ = d.own.Close(context.Background())
	}
}

func (d *driver) run(ctx context.Context, name string, args []string) (answer string, err error) {
	switch name {
	case "attach":
		executor := livelist.Executor{
			App: args[0], Port: uint16(number(args[1])), Weight: uint32(number(args[2])), Labels: label(args[4]),
			WarmUp: time.Duration(number(args[3])) * time.Millisecond, OnChange: d.hear,
			Timeout: time.Duration(number(args[6])) * time.Second, Grace: time.Duration(number(args[7])) * time.Second,
		}
		executor.SuspectAfter = time.Duration(number(args[5])) * time.Second
		if args[5] == "never" {
			executor.SuspectAfter = livelist.Never
		}
		if args[8] != "-" {
			executor.HealthCheck = func(context.Context) error {
				_, err := os.Stat(args[8])
				return err
			}
		}
		if executor.Port == 0 {
			executor.Address = args[1]
		}
		d.heard.Store(livelist.State{})
		if d.own, err = d.client.Attach(ctx, executor); err != nil {
			return "refused " + err.Error(), nil
		}
		return d.own.Address(), nil
	case "state":
		var refusal *livelist.RefusedError
		switch heard := d.heard.Load().(livelist.State); {
		case errors.As(heard.Err, &refusal):
			return "", refusal
		case heard.Drained:
			return "drained", nil
		case heard.Registered:
			return "registered", nil
		}
		return "trying", nil
	case "healthy":
		d.own.SetHealthy(args[0] == "1")
	case "stop":
		done := strconv.FormatBool(d.own.Close(ctx) == nil)
		return strings.Join(append([]string{done}, d.own.GivenUp()...), " "), nil
	case "picker":
		query := policy(args[4], args[5])
		query.App = args[0]
		query.LastKnown = strings.Trim(args[1], "-")
		query.Selector = label(args[2])
		query.Prefer = label(args[3])
		query.OnChange = d.noteList
		d.changes.Store("")
		if d.picker, err = d.client.NewPicker(query); err != nil {
			return "refused " + err.Error(), nil
		}
	case "fixed":
		var endpoints []livelist.Endpoint
		for _, address := range args[2:] {
			endpoints = append(endpoints, livelist.Endpoint{Address: address})
		}
		d.picker, err = livelist.NewFixedPicker(policy(args[0], args[1]), endpoints...)
	case "listen":
		d.changes.Store("")
	case "changes":
		return d.changes.Load().(string), nil
	case "last-pick":
		return describe(d.held[len(d.held)-1].Endpoint), nil
	case "report":
		d.held[len(d.held)-1].Report(args[0] == "1")
		d.held = d.held[:len(d.held)-1]
	case "counts":
		return d.counts(), nil
	case "run":
		return d.runJob(ctx, args)
	case "load":
		return d.load(ctx, args[0], number(args[1]), number(args[2])), nil
	case "time":
		return d.time(ctx, args[0], number(args[1]))
	case "list":
		answer = map[bool]string{true: "stale", false: "fresh"}[d.picker.Stale()]
		weights := d.picker.Weights()
		for _, address := range slices.Sorted(maps.Keys(weights)) {
			answer += fmt.Sprintf(" %s=%d", address, weights[address])
		}
		return answer, nil
	case "pick":
		var pick livelist.Pick
		if len(args) > 0 {
			pick, err = d.picker.PickByKey(ctx, args[0])
		} else {
			pick, err = d.picker.Pick(ctx)
		}
		if err == nil {
			d.held = append(d.held, pick)
		}
		return pick.Address, err
	case "broadcast":
		parts, err := d.picker.Broadcast(ctx)
		for _, part := range parts {
			d.held, answer = append(d.held, part), fmt.Sprintf("%s %s#%d/%d", answer, part.Address, part.Index, part.Total)
		}
		return strings.TrimSpace(answer), err
	case "release":
		for _, pick := range d.held {
			pick.Release()
		}
		d.held = nil
	case "closes-when-drained":
		d.closes = true
	case "pickers":
		for n := range number(args[0]) {
			picker, _ := d.client.NewPicker(livelist.Query{App: fmt.Sprint("app", n)})
			d.many = append(d.many, picker)
		}
	case "fresh":
		return strconv.Itoa(len(slices.DeleteFunc(slices.Clone(d.many), (*livelist.Picker).Stale))), nil
	case "exit":
		_ = d.own.Close(ctx)
		for _, picker := range append(d.many, d.picker) {
			_ = picker.Close(ctx)
		}
		os.Exit(0)
	case "leave":
		err = d.picker.Close(ctx)
	}
	return "ok", err
}

func main() {
	client, err := livelist.NewClient(livelist.Config{})
	if err != nil {
		log.Fatal(err)
	}
	d := driver{client: client}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		answer, err := d.run(context.Background(), words[0], words[1:])
		var refusal *livelist.RefusedError
		switch {
		case errors.Is(err, livelist.ErrNoAddress):
			answer = "none"
		case errors.As(err, &refusal) && refusal.Replaced:
			answer = "replaced"
		case refusal != nil:
			answer = "refused " + refusal.Message
		case err != nil:
			log.Fatal(err)
		}
		fmt.Println(answer)
	}
}
