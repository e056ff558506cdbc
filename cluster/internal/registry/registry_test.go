package registry

import (
	"context"
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/internal/signal"
)

func join(t *testing.T, client *clientv3.Client, name string, ttl time.Duration) *Session {
	s, err := Join(t.Context(), client, "job/", ttl, Member{Name: name})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestOldestLeadsAndIsSucceeded(t *testing.T) {
	t.Parallel()
	client := testbed.StartEtcd(t).Client()
	a, b := join(t, client, "a", time.Minute), join(t, client, "b", time.Minute)
	<-a.Elected()
	require.Equal(t, []Member{a.Self(), b.Self()}, b.View().Members)
	require.False(t, signal.Poll(b.Elected()))
	require.False(t, b.View().Gone(b.Self().ID+1), "one that is too new to be seen")

	require.NoError(t, a.Cell(Result).Set(t.Context(), []byte("done")))
	a.Close()
	<-b.Elected()
	testbed.Eventually(t, "a has gone", func() bool { return b.View().Gone(a.Self().ID) })
	require.Equal(t, "done", string(b.View().Result))
	require.Greater(t, b.View().ResultAt, b.Self().ID)
}

// The old leader's session is not running, as if frozen, so only etcd can refuse it.
func TestDeposedLeaderWritesNothing(t *testing.T) {
	t.Parallel()
	client := testbed.StartEtcd(t).Client()
	old, next := join(t, client, "old", time.Minute), join(t, client, "next", time.Minute)
	head := old.Cell(Head)
	_, err := head.Get(t.Context())
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, head.Set(t.Context(), []byte("1")))
	old.Close()
	<-next.Elected()

	require.ErrorIs(t, head.Set(t.Context(), []byte("late")), ErrExpired)
	value, err := next.Cell(Head).Get(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1", string(value))
	require.NoError(t, next.Cell(Head).Set(t.Context(), []byte("2")))
}

// delayedKV keeps the first transaction back, as a network can.
type delayedKV struct {
	clientv3.KV
	held   clientv3.Txn
	giveUp func()
}

type heldTxn struct {
	clientv3.Txn
	giveUp func()
}

func (kv *delayedKV) Txn(ctx context.Context) clientv3.Txn {
	if kv.giveUp == nil || kv.held != nil {
		return kv.KV.Txn(ctx)
	}
	kv.held = kv.KV.Txn(context.WithoutCancel(ctx))
	return heldTxn{kv.held, kv.giveUp}
}

func (h heldTxn) If(c ...clientv3.Cmp) clientv3.Txn  { h.Txn.If(c...); return h }
func (h heldTxn) Then(o ...clientv3.Op) clientv3.Txn { h.Txn.Then(o...); return h }
func (h heldTxn) Else(o ...clientv3.Op) clientv3.Txn { h.Txn.Else(o...); return h }
func (h heldTxn) Commit() (*clientv3.TxnResponse, error) {
	h.giveUp()
	return nil, context.Canceled
}

func TestAbandonedWriteCannotLandAfterALaterOne(t *testing.T) {
	t.Parallel()
	client := testbed.StartEtcd(t).Client()
	kv := &delayedKV{KV: client.KV}
	client.KV = kv
	s := join(t, client, "a", time.Minute)
	<-s.Elected()
	head := s.Cell(Head)
	ctx, cancel := context.WithCancel(t.Context())
	kv.giveUp = cancel
	require.Error(t, head.Set(ctx, []byte("early")))
	require.NoError(t, head.Set(t.Context(), []byte("later")))

	landed, err := kv.held.Commit()
	require.NoError(t, err)
	require.False(t, landed.Succeeded)
}

func TestRevokedLeaseEndsTheSession(t *testing.T) {
	t.Parallel()
	client := testbed.StartEtcd(t).Client()
	s := join(t, client, "a", time.Minute)
	_, err := client.Revoke(t.Context(), s.lease)
	require.NoError(t, err)
	<-s.Context().Done()
	require.ErrorIs(t, context.Cause(s.Context()), ErrExpired)
}

func TestSessionOutlastsEtcdAndACompaction(t *testing.T) {
	t.Parallel()
	etcd := testbed.StartEtcd(t)
	client := etcd.Client()
	s := join(t, client, "a", 2*time.Second)
	<-s.Elected()
	for range 2 { // the watch will resume from before these
		put, err := client.Put(t.Context(), "other", "")
		require.NoError(t, err)
		_, err = client.Compact(t.Context(), put.Header.Revision)
		require.NoError(t, err)
	}
	etcd.Stop()
	written := make(chan error)
	go func() { written <- s.Cell(Head).Set(t.Context(), []byte("1")) }()
	select {
	case err := <-written:
		t.Fatal("a write ended while etcd was away:", err)
	case <-time.After(s.TTL() + time.Second):
	}
	etcd.Start()
	require.NoError(t, <-written)
	join(t, client, "b", time.Minute)
	testbed.Eventually(t, "b is seen", func() bool { return len(s.View().Members) == 2 })
	require.NoError(t, s.Context().Err())
}

func TestJoinWaitsForEtcdUntilItsContextEnds(t *testing.T) {
	t.Parallel()
	etcd := testbed.StartEtcd(t)
	client := etcd.Client()
	etcd.Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := Join(ctx, client, "job/", time.Second, Member{})
	require.ErrorIs(t, err, context.DeadlineExceeded)

	client.Close()
	_, err = Join(t.Context(), client, "job/", time.Second, Member{})
	require.ErrorContains(t, err, "client has been closed")
}

func TestValueThatEtcdRefusesIsAnError(t *testing.T) {
	t.Parallel()
	s := join(t, testbed.StartEtcd(t).Client(), "a", time.Minute)
	for _, size := range []int{1700 << 10, 3 << 20} { // the server's limit, and the client's
		require.ErrorContains(t, s.Cell(History).Set(t.Context(), make([]byte, size)), "writing the job's history")
	}
}
