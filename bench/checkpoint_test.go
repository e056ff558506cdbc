package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
)

// BenchmarkCheckpoint times one aligned checkpoint, from its request until it is
// durable in a folder and the orders to commit it are out. The job is that of Flink's
// RecoveryBench: three stages, joined all-to-all, whose sources write ten records a
// second, and whose other stages count by 1024 keys. Checkpoints follow each other at
// once, so each also shares the disk with the removal of an old one.
func BenchmarkCheckpoint(b *testing.B) {
	for _, parallelism := range []int{4, 32} {
		b.Run(fmt.Sprint(parallelism, "/impl=headrace"), func(b *testing.B) {
			coordinator := startCheckpointJob(b, parallelism)
			for b.Loop() {
				require.NoError(b, coordinator.Take(b.Context()))
			}
			require.Zero(b, coordinator.Stats().Failed)
			b.ReportMetric(float64(coordinator.Stats().Size), "state-B")
		})
	}
}

const checkpointKeys = 1024

type checkpointTask struct {
	checkpoint.TaskState
	coordinator *checkpoint.Coordinator
	store       checkpoint.Store
	out         *exchange.Writer
	state       []byte // a number for each key, or a source's position
}

func startCheckpointJob(b *testing.B, parallelism int) *checkpoint.Coordinator {
	graph := failoverBuild(b, failoverChain{operators: 3, width: parallelism, pattern: failover.AllToAll, exchange: failover.Pipelined}.builder())
	folder, err := checkpoint.OpenFolder(b.TempDir())
	require.NoError(b, err)
	triggers := make([]chan checkpoint.Order, parallelism)
	for i := range triggers {
		triggers[i] = make(chan checkpoint.Order, 1)
	}
	config := checkpoint.DefaultConfig()
	config.Interval = 0
	coordinator, err := checkpoint.NewCoordinator(b.Context(), folder, graph, config, func(o checkpoint.Order) {
		if o.Kind == checkpoint.Trigger {
			triggers[o.Index] <- o
		}
	})
	require.NoError(b, err)
	_, err = coordinator.Begin(b.Context(), 0, 1)
	require.NoError(b, err)

	memory := pool.DefaultConfig()
	memory.Memory = 512 << 20 // a limit, which an idle job does not come near
	budget, err := pool.NewGlobal(memory)
	require.NoError(b, err)
	running, ctx := errgroup.WithContext(b.Context())
	var ends []io.Closer
	b.Cleanup(func() {
		require.ErrorIs(b, running.Wait(), context.Canceled)
		for _, end := range append(ends, folder) {
			require.NoError(b, end.Close())
		}
	})
	running.Go(func() error { return coordinator.Run(ctx) })
	var inputs []*exchange.Gate
	for stage := range 3 {
		writers, gates := make([]*exchange.Writer, parallelism), []*exchange.Gate(nil)
		if stage < 2 {
			writers, gates, err = exchange.Connect(budget, exchange.AllToAll(parallelism, parallelism), exchange.DefaultConfig())
			require.NoError(b, err)
			for i := range parallelism {
				ends = append(ends, writers[i], gates[i])
			}
		}
		for i := range parallelism {
			t := &checkpointTask{coordinator: coordinator, store: folder, out: writers[i]}
			t.Operator, t.Index, t.Attempt = fmt.Sprint("op", stage), i, 1
			if stage == 0 {
				running.Go(func() error { return t.produce(ctx, triggers[i]) })
				continue
			}
			in := inputs[i]
			running.Go(func() error { return t.count(ctx, in, parallelism) })
		}
		inputs = gates
	}
	return coordinator
}

func (t *checkpointTask) produce(ctx context.Context, triggers <-chan checkpoint.Order) (err error) {
	t.state = make([]byte, 8)
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for err == nil {
		select {
		case order := <-triggers:
			err = t.barrier(ctx, order.Barrier(time.Now()), nil)
		case <-tick.C:
			next := binary.LittleEndian.Uint64(t.state) + 1
			binary.LittleEndian.PutUint64(t.state, next)
			err = t.out.Write(ctx, int(next%checkpointKeys)%t.out.Targets(), t.state)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (t *checkpointTask) count(ctx context.Context, in *exchange.Gate, parallelism int) error {
	t.state = make([]byte, 8*checkpointKeys/parallelism)
	in.Handle(exchange.Handlers{Barrier: func(b exchange.Barrier, unread *exchange.Snapshot) error { return t.barrier(ctx, b, unread) }})
	for record, err := range in.Records(ctx) {
		if err != nil {
			return err
		}
		value := binary.LittleEndian.Uint64(record)
		count := t.state[8*(int(value%checkpointKeys)/parallelism):]
		binary.LittleEndian.PutUint64(count, binary.LittleEndian.Uint64(count)+1)
		if t.out != nil {
			if err := t.out.Write(ctx, int((value*31+7)%checkpointKeys)%parallelism, record); err != nil {
				return err
			}
		}
	}
	return nil
}

// barrier saves on the task's goroutine, as the snapshots of an aligned barrier are done at once.
func (t *checkpointTask) barrier(ctx context.Context, b exchange.Barrier, unread *exchange.Snapshot) (err error) {
	var overtaken *exchange.Snapshot
	if t.out != nil {
		if overtaken, err = t.out.Barrier(b); err != nil {
			return err
		}
	}
	report := checkpoint.Report{TaskState: t.TaskState}
	report.Barrier = b.ID
	if err := errors.Join(
		report.Save(ctx, t.store, func(w io.Writer) error { _, err := w.Write(t.state); return err }),
		report.SaveInFlight(ctx, t.store, "in", unread),
		report.SaveInFlight(ctx, t.store, "out", overtaken),
	); err != nil {
		return err
	}
	return t.coordinator.Tell(report)
}

// BenchmarkCheckpointState writes a large state durably, and reads it back from the
// page cache. The peer is a plain file, with no checksum.
func BenchmarkCheckpointState(b *testing.B) {
	const size = 64 << 20
	piece := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(piece)
	write := func(w io.Writer) (err error) {
		for n := 0; n < size && err == nil; n += len(piece) {
			_, err = w.Write(piece)
		}
		return err
	}
	for _, impl := range []string{"headrace", "file"} {
		ctx, dir := b.Context(), b.TempDir()
		folder, err := checkpoint.OpenFolder(dir)
		require.NoError(b, err)
		defer folder.Close()
		var s checkpoint.TaskState
		name := func() string { return filepath.Join(dir, cmp.Or(s.State.File, "plain")) }
		save, open := func() error { return s.Save(ctx, folder, write) }, func() (io.ReadCloser, error) { return s.State.Open(ctx, folder) }
		if impl == "file" {
			open = func() (io.ReadCloser, error) { return os.Open(name()) }
			save = func() error {
				file, err := os.Create(name())
				require.NoError(b, err)
				return errors.Join(write(file), file.Sync(), file.Close())
			}
		}
		require.NoError(b, save())
		b.Run("write/impl="+impl, func(b *testing.B) {
			b.SetBytes(size)
			for b.Loop() {
				b.StopTimer()
				require.NoError(b, os.Remove(name()))
				b.StartTimer()
				require.NoError(b, save())
			}
		})
		b.Run("read/impl="+impl, func(b *testing.B) {
			b.SetBytes(size)
			into := make([]byte, 1<<20)
			for b.Loop() {
				r, err := open()
				for n := 0; n < size && err == nil; n += len(into) {
					_, err = io.ReadFull(r, into)
				}
				require.NoError(b, errors.Join(err, r.Close()))
			}
		})
	}
}
