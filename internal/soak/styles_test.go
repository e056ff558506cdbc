package soak_test

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/internal/soak"
	"github.com/headrace/headrace/pool"
)

func TestCrashedJobCountsEveryRecordOnce(t *testing.T) {
	const seeds = 2
	placements := map[string]soak.Placement{"local": soak.Local, "remote": soak.Remote, "moving": soak.Mixed}
	styles := map[string]soak.Style{"aligned": soak.Aligned, "unaligned": soak.Unaligned, "deadline": soak.Deadline}
	for where, placement := range placements {
		for how, style := range styles {
			t.Run(where+"/"+how, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					cluster := newCluster(t)
					var total soak.Tally
					// How far a job gets before its fault depends on the scheduler.
					for n := uint64(0); n < seeds || total.Restores == 0 || style != soak.Aligned && total.Replays == 0; n++ {
						require.Less(t, total.Jobs, 100, "%+v", total)
						job := soak.RandomJob(100*uint64(placement) + 10*uint64(style) + n)
						job.Records, job.Placement, job.Styles = 600, placement, []soak.Style{style}
						job.Faults = []soak.Fault{soak.Error, soak.Cut, soak.Panic, soak.FromOutside}
						tally, err := cluster.Run(t.Context(), job)
						require.NoError(t, err)
						total.Add(tally)
					}
					assert.Equal(t, style != soak.Aligned, total.Replays > 0, "whether data in flight was replayed: %+v", total)
				})
			})
		}
	}
}

// The soak proves nothing about what its jobs never meet.
func TestRandomJobsMeetEveryHazard(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t)
		var total soak.Tally
		missing := func() bool {
			return slices.Contains(append(total.Faults[:], total.Aborted, total.EndsInCheckpoint, total.GateTriggers,
				total.Replays, total.WithFinished, total.CancelledCalls, total.Abandoned), 0)
		}
		for seed := uint64(1); missing(); seed++ {
			require.Less(t, total.Jobs, 200, "%+v", total)
			tally, err := cluster.Run(t.Context(), soak.RandomJob(seed))
			require.NoError(t, err)
			total.Add(tally)
		}
	})
}

func newCluster(t *testing.T) *soak.Cluster {
	cluster := &soak.Cluster{Dial: soak.Pipe, Budgets: [2]*pool.Global{
		exchangetest.Budget(t, 256, segmentSize), exchangetest.Budget(t, 256, segmentSize),
	}}
	t.Cleanup(cluster.Close)
	return cluster
}
