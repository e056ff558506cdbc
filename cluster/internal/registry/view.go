package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// An ID is the revision at which a worker registered. It is never used again, and
// an older worker's is lower.
type ID int64

// A Member is a registered worker.
type Member struct {
	ID      ID     `json:"-"`
	Name    string `json:"name"`
	Address string `json:"address"`
}

// A View is what etcd held at one moment. It is read-only.
type View struct {
	// Members has the oldest first, which is the leader.
	Members []Member
	// Result is the value of that name, or nil, and ResultAt orders it among the IDs.
	Result   []byte
	ResultAt ID
	// Outdated ends when there is a later view.
	Outdated context.Context

	outdate    context.CancelFunc
	revision   int64
	registered bool
}

// Find returns a member, if it is one.
func (v View) Find(id ID) (_ Member, ok bool) {
	i, ok := slices.BinarySearchFunc(v.Members, id, func(m Member, id ID) int { return cmp.Compare(m.ID, id) })
	if !ok {
		return Member{}, false
	}
	return v.Members[i], true
}

// Gone reports whether a worker has left, as opposed to being there or too new to be seen.
func (v View) Gone(id ID) bool {
	_, found := v.Find(id)
	return !found && int64(id) <= v.revision
}

// View returns the latest view. While the session lasts, its own worker is in it.
func (s *Session) View() View {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view
}

// watch lists the keys again whenever its watch ends, as one does after a compaction.
func (s *Session) watch() error {
	from, upTo := s.prefix+Result, clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.prefix+workers+"/"))
	for {
		var listed *clientv3.GetResponse
		err := s.retry(s.ctx, "listing the workers", requestLimit, func(ctx context.Context) (err error) {
			listed, err = s.client.Get(ctx, from, upTo)
			return err
		})
		if err != nil {
			return err
		}
		keys := map[string]*mvccpb.KeyValue{}
		for _, kv := range listed.Kvs {
			keys[string(kv.Key)] = kv
		}
		s.publish(keys, listed.Header.Revision)

		for changes := range s.client.Watch(clientv3.WithRequireLeader(s.ctx), from, upTo, clientv3.WithRev(listed.Header.Revision+1)) {
			for _, change := range changes.Events {
				if keys[string(change.Kv.Key)] = change.Kv; change.Type == mvccpb.Event_DELETE {
					delete(keys, string(change.Kv.Key))
				}
			}
			// The header's revision can be ahead of the events of a watch that is catching up.
			if n := len(changes.Events); n > 0 {
				s.publish(keys, changes.Events[n-1].Kv.ModRevision)
			}
		}
		if err := pause(s.ctx, retryPause); err != nil {
			return err
		}
	}
}

func (s *Session) publish(keys map[string]*mvccpb.KeyValue, revision int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	view := View{revision: revision, registered: keys[s.key] != nil}
	if s.view.registered && !view.registered {
		s.end(ErrExpired)
		return
	}
	byAge := func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) }
	for _, kv := range slices.SortedFunc(maps.Values(keys), byAge) {
		if string(kv.Key) == s.prefix+Result {
			view.Result, view.ResultAt = kv.Value, ID(kv.ModRevision)
			continue
		}
		member := Member{ID: ID(kv.CreateRevision)}
		_ = json.Unmarshal(kv.Value, &member) // one without an address still has its place in the election
		if view.Members = append(view.Members, member); string(kv.Key) == s.key && !s.view.registered {
			s.self = member
		}
	}
	view.Outdated, view.outdate = context.WithCancel(context.Background())
	s.view.outdate()
	s.view = view
}
