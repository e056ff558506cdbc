package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
)

// BenchmarkCheckpoint times one aligned checkpoint of a dataflow, from its request until it
// is durable in a folder and the orders to commit it are out. The job is that of Flink's
// RecoveryBench: three stages, joined all-to-all, whose sources write ten records a
// second, and whose other stages count by 1024 keys. Checkpoints follow each other at
// once, so each also shares the disk with the removal of an old one.
func BenchmarkCheckpoint(b *testing.B) {
	for _, parallelism := range []int{4, 32} {
		b.Run(fmt.Sprint(parallelism, "/impl=headrace"), func(b *testing.B) {
			config := dataflow.DefaultConfig()
			config.Checkpoint.Interval = 0
			config.Pool.Memory = 512 << 20 // a limit, which an idle job does not come near
			job := startKeyedJob(b, parallelism, config,
				pacedSource(100*time.Millisecond), keyedCounter("op2", nil), keyedCounter("", nil))
			require.NoError(b, job.Checkpoint(b.Context()))
			for b.Loop() {
				require.NoError(b, job.Checkpoint(b.Context()))
			}
			require.Zero(b, job.Stats().Checkpoints.Failed)
			b.ReportMetric(float64(job.Stats().Checkpoints.Size), "state-B")
		})
	}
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
