package registry

import (
	"context"
	"io/fs"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"
)

// A Cell is one value that the leader keeps in etcd. Its methods are safe for
// concurrent use, and wait for etcd until their context ends.
type Cell struct {
	session *Session
	name    string

	setting  *semaphore.Weighted
	revision int64 // of the value, when it was last seen
}

// Cell returns the value of a name. Only a session that has been elected may set it.
func (s *Session) Cell(name string) *Cell {
	return &Cell{session: s, name: name, setting: semaphore.NewWeighted(1)}
}

// Get returns the value, or [fs.ErrNotExist].
func (c *Cell) Get(ctx context.Context) ([]byte, error) {
	var got *clientv3.GetResponse
	err := c.session.retry(ctx, "reading the job's "+c.name, requestLimit, func(ctx context.Context) (err error) {
		got, err = c.session.client.Get(ctx, c.session.prefix+c.name)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(got.Kvs) == 0 {
		return nil, fs.ErrNotExist
	}
	return got.Kvs[0].Value, nil
}

// Set replaces the value, unless the session's lease has ended. Then it ends the
// session, and fails with [ErrExpired].
//
// Each write also names the revision that it replaces, so one that was given up and
// is still on its way cannot land after a later one.
func (c *Cell) Set(ctx context.Context, value []byte) error {
	if err := c.setting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.setting.Release(1)
	s, key := c.session, c.session.prefix+c.name
	return s.retry(ctx, "writing the job's "+c.name, requestLimit, func(ctx context.Context) error {
		for {
			reply, err := s.client.Txn(ctx).If(
				clientv3.Compare(clientv3.CreateRevision(s.key), "=", int64(s.self.ID)),
				clientv3.Compare(clientv3.ModRevision(key), "=", c.revision),
			).Then(clientv3.OpPut(key, string(value))).Else(clientv3.OpGet(s.key), clientv3.OpGet(key)).Commit()
			if err != nil {
				return err
			}
			if reply.Succeeded {
				c.revision = reply.Header.Revision
				return nil
			}
			own, current := reply.Responses[0].GetResponseRange().Kvs, reply.Responses[1].GetResponseRange().Kvs
			if len(own) == 0 || own[0].CreateRevision != int64(s.self.ID) {
				return ErrExpired
			}
			if c.revision = 0; len(current) > 0 {
				c.revision = current[0].ModRevision
			}
		}
	})
}
