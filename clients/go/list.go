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

// A list is one app's addresses, each with its weight. It is never changed.
type list struct {
	epoch    string
	revision uint64
	weights  map[string]uint32
}

func (l list) after(message *pb.WatchGroupResponse) list {
	edit := func(kept map[string]uint32, revision uint64, added []string, endpoints []*pb.Endpoint) {
		l.revision, l.weights = revision, map[string]uint32{}
		maps.Copy(l.weights, kept)
		for _, address := range added {
			l.weights[address] = defaultWeight
		}
		for _, one := range endpoints {
			l.weights[one.Address] = one.Weight
		}
	}
	for _, whole := range message.Apps {
		edit(nil, whole.Revision, whole.Addresses, whole.Endpoints)
	}
	for _, delta := range message.Deltas {
		edit(l.weights, delta.Revision, delta.Added, delta.Endpoints)
		for _, address := range delta.Removed {
			delete(l.weights, address)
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
	Query    savedQuery                   `json:"query"`
	Epoch    string                       `json:"epoch"`
	Revision uint64                       `json:"revision,string"`
	Lists    map[string]map[string]uint32 `json:"lists"`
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
	for address, weight := range saved.Lists[f.query.Appname] {
		if address == "" || weight == 0 || weight > maxWeight {
			return nil, errors.New("an address or a weight is wrong")
		}
	}
	return &list{saved.Epoch, saved.Revision, saved.Lists[f.query.Appname]}, nil
}

func (f listFile) load() *list {
	known, err := f.read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("livelist: ignoring the last-known list", "file", f.path, "cause", err)
	}
	return known
}

func (f listFile) save(l list) {
	draft, err := os.CreateTemp(filepath.Dir(f.path), ".livelist")
	if err == nil {
		defer func() { _ = os.Remove(draft.Name()) }()
		saved := savedList{f.query, l.epoch, l.revision, map[string]map[string]uint32{f.query.Appname: l.weights}}
		err = errors.Join(json.NewEncoder(draft).Encode(saved), draft.Close())
	}
	if err == nil {
		err = os.Rename(draft.Name(), f.path)
	}
	if err != nil {
		slog.Warn("livelist: cannot save the last-known list", "file", f.path, "cause", err)
	}
}
