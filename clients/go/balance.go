package livelist

import (
	"cmp"
	"hash/fnv"
	"maps"
	"math"
	"slices"
)

// score is 64-bit FNV-1a, mixed by the last step of SplitMix64.
func score(key, address string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(key + "\x00" + address))
	sum := hash.Sum64()
	sum = (sum ^ sum>>30) * 0xbf58476d1ce4e5b9
	sum = (sum ^ sum>>27) * 0x94d049bb133111eb
	return sum ^ sum>>31
}

// A balancer chooses addresses. Every language's library makes the same choices.
type balancer struct {
	weights            map[string]uint32
	addresses          []string
	lightest, heaviest uint32
	last               string
	round              uint64
}

func (b *balancer) use(weights map[string]uint32) {
	b.weights, b.addresses, b.lightest, b.heaviest = weights, slices.Sorted(maps.Keys(weights)), maxWeight, 0
	for _, weight := range weights {
		b.lightest, b.heaviest = min(b.lightest, weight), max(b.heaviest, weight)
	}
}

// inTurn lets an address take part in as many rounds as its weight, out of as many as the heaviest.
func (b *balancer) inTurn() string {
	for {
		place, found := slices.BinarySearch(b.addresses, b.last)
		if found {
			place++
		}
		if place == len(b.addresses) {
			place, b.round = 0, b.round+1
		}
		b.last = b.addresses[place]
		weight, heaviest := uint64(b.weights[b.last]), uint64(b.heaviest)
		if weight == heaviest || (score("", b.last)%heaviest+b.round%heaviest*weight)%heaviest < weight {
			return b.last
		}
	}
}

// byKey is weighted rendezvous hashing.
func (b *balancer) byKey(key string) string {
	rank := func(address string) uint64 {
		if b.lightest == b.heaviest {
			return score(key, address)
		}
		fraction := (float64(score(key, address)>>12) + 0.5) / (1 << 52)
		// The bits of positive numbers are in their order.
		return math.Float64bits(float64(b.weights[address]) / -math.Log(fraction))
	}
	return slices.MaxFunc(b.addresses, func(one, other string) int { return cmp.Compare(rank(one), rank(other)) })
}
