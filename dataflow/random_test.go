package dataflow_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/restart"
)

var seeds = flag.Uint64("seeds", 48, "how many random jobs to run")

func permanent(text string) error { return restart.Permanent(errors.New(text)) }

// A slowStore takes its time to set the head, so that crashes and failures fall between
// a checkpoint's collection and its completion. It may have set it all the same.
type slowStore struct{ checkpoint.Store }

func (s slowStore) SetHead(ctx context.Context, head []byte) error {
	if err := sleep(ctx, 4*time.Millisecond); err != nil {
		return err
	}
	return errors.Join(s.Store.SetHead(ctx, head), sleep(ctx, 2*time.Millisecond))
}

func TestRandomJobsGiveExactOutput(t *testing.T) {
	happened := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { runRandomJob(t, seed, happened) })
		})
	}
	t.Log(happened)
	if happened["job"] == int(*seeds) { // and not just one seed
		for _, event := range []string{"crash", "stop", "rescale", "refusal", "restart", "blocking", "lost file", "given up"} {
			require.NotZero(t, happened[event], event)
		}
	}
}

func randomConfig(t *testing.T, seed uint64) dataflow.Config {
	config := testConfig(t)
	config.Checkpoint.Interval, config.Batch = 15*time.Millisecond, seed%16 == 15
	config.Exchange.Buffers.Floating, config.Exchange.MaxBuffersPerChannel = 1, 2
	config.Exchange.Debloat.Enabled = seed%5 == 0
	config.Exchange.Debloat.MinBufferSize, config.Exchange.Debloat.StartingBufferSize = 32, 64
	if seed%7 == 0 {
		config.Supervisor.Planner = failover.Full{}
	}
	if seed%5 == 1 { // so that many checkpoints are given up
		config.Checkpoint.Timeout, config.Checkpoint.Tolerated, config.Exchange.MaxSnapshotSize = 20*time.Millisecond, 1<<30, 400
	}
	switch seed % 8 {
	case 1, 2, 3:
		config.Checkpoint.Mode = exchange.Unaligned
	case 4, 5:
		config.Checkpoint.OvertakeAfter = 3 * time.Millisecond
	case 6:
		config.Checkpoint.Mode = exchange.Counted
	}
	return config
}

func runRandomJob(t *testing.T, seed uint64, happened map[string]int) {
	random, config := rand.New(rand.NewPCG(seed, 1)), randomConfig(t, seed)
	exact := config.Checkpoint.Mode != exchange.Counted
	model := newRandomJob(rand.New(rand.NewPCG(seed, 2)), exact, seed%3 == 0)
	store := slowStore{dataflow.NewMemoryStore()}
	happened["job"]++

	// run reports whether the job has ended. It crashes or stops it after a while, if that is not 0.
	run := func(shape uint64, after time.Duration, stop bool) (bool, error) {
		graph, err := model.graph(rand.New(rand.NewPCG(seed, shape)))
		require.NoError(t, err)
		config := config
		if shape%2 == 0 { // as little as will do
			config.Pool.Memory = int64(config.Pool.SegmentSize)
			job, _ := dataflow.New(graph, model.operators(), config)
			shortage, _ := errors.AsType[*pool.ShortageError](job.Run(t.Context(), store))
			config.Pool.Memory *= int64(shortage.Needed)
		}
		job, err := dataflow.New(graph, model.operators(), config)
		require.NoError(t, err)
		ctx, crash := context.WithTimeoutCause(t.Context(), 5*time.Minute, errors.New("it hangs"))
		defer crash()
		if after > 0 && stop {
			defer time.AfterFunc(after, func() { _ = job.Stop(t.Context()) }).Stop()
		} else if after > 0 {
			defer time.AfterFunc(after, crash).Stop()
		}
		defer time.AfterFunc(time.Duration(random.IntN(400))*time.Millisecond, func() { loseAFile(config) }).Stop()
		err = job.Run(ctx, store)
		stats := job.Stats()
		happened["restart"] += stats.Recovery.Restarts
		happened["given up"] += stats.Checkpoints.Failed
		happened["lost file"] += int(stats.Spill.Lost)
		happened["blocking"] += int(min(stats.Spill.BytesRead, 1))
		require.Zero(t, stats.Budget.InUse)
		switch {
		case errors.Is(err, dataflow.ErrStopped):
			happened["stop"]++
		case errors.Is(err, context.Canceled):
			happened["crash"]++
		default:
			return true, err
		}
		return false, nil
	}

	var saved, shape uint64 // shapes of the graph: that of the latest checkpoint, and the next to run
	for life, ended := 0, false; !ended; life++ {
		var err error
		after := time.Duration(1+random.IntN(150)) * time.Millisecond * time.Duration(min(1, 6-min(life, 6)))
		if ended, err = run(shape, after, random.IntN(4) == 0); errors.Is(err, checkpoint.ErrMismatch) {
			require.ErrorContains(t, err, "in flight")
			happened["refusal"]++
			for candidate := saved; errors.Is(err, checkpoint.ErrMismatch) && candidate < shape; candidate++ {
				_, err = run(candidate, time.Millisecond, true)
				saved = candidate
			}
			require.NoError(t, err)
			ended, err = run(shape, after, false)
		}
		require.NoError(t, err)
		if random.IntN(2) == 0 {
			shape++
			happened["rescale"]++
		}
	}
	_, err := run(shape, 0, false) // a job that has ended adds nothing
	require.NoError(t, err)

	want := model.expected()
	for r, times := range model.output {
		if !exact && times > want[r] && want[r] > 0 {
			model.output[r] = want[r]
		}
	}
	require.Equal(t, want, model.output)
	left, err := os.ReadDir(config.Spill.Folders[0])
	require.NoError(t, err)
	require.Empty(t, left)
}

// loseAFile empties the largest file of the blocking edges.
func loseAFile(config dataflow.Config) {
	files, _ := filepath.Glob(filepath.Join(config.Spill.Folders[0], "*", "*"))
	var largest string
	var size int64
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Size() > size {
			largest, size = file, info.Size()
		}
	}
	_ = os.Truncate(largest, 0) // there may be none
}
