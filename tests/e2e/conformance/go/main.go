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

func (d *driver) run(ctx context.Context, name string, args []string) (answer string, err error) {
	switch name {
	case "attach":
		executor := livelist.Executor{
			App: args[0], Port: uint16(number(args[1])), Weight: uint32(number(args[2])), Labels: label(args[4]),
			WarmUp: time.Duration(number(args[3])) * time.Millisecond, OnChange: func(state livelist.State) { d.heard.Store(state) },
		}
		if executor.Port == 0 {
			executor.Address = args[1]
		}
		d.heard.Store(livelist.State{})
		if d.own, err = d.client.Attach(ctx, executor); err != nil {
			return "", err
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
		return strconv.FormatBool(d.own.Close(ctx) == nil), nil
	case "picker":
		d.picker, err = d.client.NewPicker(livelist.Query{App: args[0], LastKnown: strings.Trim(args[1], "-"), Selector: label(args[2]), Prefer: label(args[3])})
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
		d.held = append(d.held, pick)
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
