package livelist

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"

	pb "livelist/v1"
)

const epochBytes = 64

// Endpoint is an address, with all that its list says of it.
type Endpoint struct {
	Address string
	// Weight is its share of the jobs. In a fixed list, 0 stands for 100.
	Weight uint32
	// Labels are shared by all picks of the address, and must not be changed.
	Labels map[string]string
}

func (e Endpoint) equals(other Endpoint) bool {
	return e.Address == other.Address && e.Weight == other.Weight && maps.Equal(e.Labels, other.Labels)
}

// A list is one app's endpoints, by their addresses. It is never changed.
type list struct {
	epoch     string
	revision  uint64
	endpoints map[string]Endpoint
}

func (l list) after(message *pb.WatchGroupResponse) list {
	edit := func(kept map[string]Endpoint, revision uint64, added []string, details []*pb.Endpoint) {
		l.revision = revision
		l.endpoints = map[string]Endpoint{}
		maps.Copy(l.endpoints, kept)
		for _, address := range added {
			l.endpoints[address] = Endpoint{Address: address, Weight: defaultWeight}
		}
		for _, one := range details {
			l.endpoints[one.Address] = Endpoint{one.Address, one.Weight, one.Labels}
		}
	}
	for _, whole := range message.Apps {
		edit(nil, whole.Revision, whole.Addresses, whole.Endpoints)
	}
	for _, delta := range message.Deltas {
		edit(l.endpoints, delta.Revision, delta.Added, delta.Endpoints)
		for _, address := range delta.Removed {
			delete(l.endpoints, address)
		}
	}
	l.epoch = cmp.Or(message.Epoch, l.epoch)
	return l
}

// savedQuery is in the file so that no other picker takes the list for its own.
type savedQuery struct {
	Group    string            `json:"group"`
	Appname  string            `json:"appname"`
	Selector map[string]string `json:"selector"`
	Prefer   map[string]string `json:"prefer"`
}

type savedList struct {
	Query    savedQuery                              `json:"query"`
	Epoch    string                                  `json:"epoch"`
	Revision uint64                                  `json:"revision,string"`
	Lists    map[string]map[string]uint32            `json:"lists"`
	Labels   map[string]map[string]map[string]string `json:"labels"`
}

// A listFile keeps the last list known.
type listFile struct {
	path  string
	query savedQuery
}

func (f listFile) read() (*list, error) {
	text, err := os.ReadFile(f.path)
	if err != nil {
		return nil, err
	}
	var saved savedList
	if err := json.Unmarshal(text, &saved); err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(saved.Query, f.query) || saved.Lists == nil {
		return nil, errors.New("it is another query's")
	}
	if len(saved.Epoch) > epochBytes {
		return nil, errors.New("its epoch is too long")
	}
	endpoints := map[string]Endpoint{}
	for address, weight := range saved.Lists[f.query.Appname] {
		if address == "" || weight == 0 || weight > maxWeight {
			return nil, errors.New("an address or a weight is wrong")
		}
		endpoints[address] = Endpoint{address, weight, saved.Labels[f.query.Appname][address]}
	}
	return &list{saved.Epoch, saved.Revision, endpoints}, nil
}

func (f listFile) load() *list {
	known, err := f.read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("livelist: ignoring the last-known list", "file", f.path, "cause", err)
	}
	return known
}

func (f listFile) saved(l list) savedList {
	weights := map[string]uint32{}
	labels := map[string]map[string]string{}
	for address, one := range l.endpoints {
		weights[address] = one.Weight
		if len(one.Labels) > 0 {
			labels[address] = one.Labels
		}
	}
	return savedList{
		Query: f.query, Epoch: l.epoch, Revision: l.revision,
		Lists:  map[string]map[string]uint32{f.query.Appname: weights},
		Labels: map[string]map[string]map[string]string{f.query.Appname: labels},
	}
}

func (f listFile) save(l list) {
	draft, err := os.CreateTemp(filepath.Dir(f.path), ".livelist")
	if err == nil {
		defer func() { _ = os.Remove(draft.Name()) }()
		err = errors.Join(json.NewEncoder(draft).Encode(f.saved(l)), draft.Close())
	}
	if err == nil {
		err = os.Rename(draft.Name(), f.path)
	}
	if err != nil {
		slog.Warn("livelist: cannot save the last-known list", "file", f.path, "cause", err)
	}
}
