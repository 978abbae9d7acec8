package livelist

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	pb "livelist/v1"
)

func TestTurnsFollowTheWeights(t *testing.T) {
	var b balancer
	b.use([]Endpoint{{Address: "a", Weight: 300}, {Address: "b", Weight: 100}})
	everyone := func(string) bool { return true }
	// The first turn is drawn.
	b.inTurn(everyone)
	turns := map[string]int{}
	for range 40 {
		turns[b.inTurn(everyone).Address]++
	}
	if turns["b"] != 10 {
		t.Fatal(turns)
	}
}

func TestOnlyResultsInARowChangeAVerdict(t *testing.T) {
	var v verdict
	verdicts := ""
	for _, result := range "-+--+---+-++" {
		v.take(result == '+')
		verdicts += map[bool]string{true: "+", false: "-"}[v.isGood]
	}
	if verdicts != "-++++++----+" {
		t.Fatal(verdicts)
	}
}

func TestOnlyAnAddressOfThisMachineIsChecked(t *testing.T) {
	ports := map[string]string{"http://127.0.0.1:9/path": "127.0.0.1:9", "192.0.2.1:9": "", "a.example.com:9": "", "queue-7": ""}
	for address, port := range ports {
		if found := localPort(address); found != port {
			t.Error(address, found)
		}
	}
}

func TestAListIsBuiltFromWholesAndDeltas(t *testing.T) {
	whole := &pb.WatchGroupResponse{Epoch: "e", Apps: []*pb.AddressList{{Addresses: []string{"a", "b"}}}}
	delta := &pb.AddressDelta{Added: []string{"c"}, Removed: []string{"a"}, Endpoints: []*pb.Endpoint{{Address: "c", Weight: 5}}}
	built := list{}.after(whole).after(&pb.WatchGroupResponse{Deltas: []*pb.AddressDelta{delta}})
	wanted := map[string]Endpoint{"b": {Address: "b", Weight: 100}, "c": {Address: "c", Weight: 5}}
	if built.epoch != "e" || !maps.EqualFunc(built.endpoints, wanted, Endpoint.equals) {
		t.Fatal(built)
	}
}

func TestOnlyTheRegistryItselfRefusesAndATokenOnlyAtFirst(t *testing.T) {
	failure := status.Error(codes.Unauthenticated, "no")
	denial := errorOf(failure, metadata.Pairs("livelist-refusal", "other"))
	if isRefusal(errorOf(failure, nil)) || !isRefusal(denial) || isRefusal(afterItHasWorked(denial)) {
		t.Fatal(denial)
	}
}

func TestAWrongArgumentIsNamed(t *testing.T) {
	client, err := NewClient(Config{})
	_, mistake := client.Attach(context.Background(), Executor{App: "app", Address: "a:1", WarmUp: -time.Second})
	if err != nil || mistake == nil || !strings.Contains(mistake.Error(), "WarmUp must") {
		t.Fatal(errors.Join(err, mistake))
	}
}

func TestEjectionsGrowToTheirLimitAndStartAgainAfterAQuietTime(t *testing.T) {
	var own stay
	now := time.Now()
	for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 300, 300} {
		if span := own.eject(now); span != seconds*time.Second {
			t.Fatal(span, seconds)
		}
		now = own.ejectedUntil
	}
	if span := own.eject(now.Add(longestEjection)); span != firstEjection {
		t.Fatal(span)
	}
}

func TestAJobThatPanicsLeavesNoPickBehind(t *testing.T) {
	picker, _ := NewFixedPicker(Query{}, Endpoint{Address: "a"})
	defer func() {
		if recover() == nil || picker.Counts()["a"] != (Counts{Picks: 1}) {
			t.Fatal(picker.Counts())
		}
	}()
	_ = picker.Run(context.Background(), func(string) error { panic("in the job") })
}
