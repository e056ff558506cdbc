package exchange_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/internal/soak"
	"github.com/headrace/headrace/pool"
)

func TestCrashedJobCountsEveryRecordOnce(t *testing.T) {
	const seeds, segmentSize = 5, 256
	placements := map[string]soak.Placement{"local": soak.Local, "remote": soak.Remote, "moving": soak.Mixed}
	styles := map[string]soak.Style{"aligned": soak.Aligned, "unaligned": soak.Unaligned, "deadline": soak.Deadline}
	for where, placement := range placements {
		for how, style := range styles {
			t.Run(where+"/"+how, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					cluster := soak.Cluster{Dial: soak.Pipe, Budgets: [2]*pool.Global{
						exchangetest.Budget(t, 256, segmentSize), exchangetest.Budget(t, 256, segmentSize),
					}}
					defer cluster.Close()
					var total soak.Tally
					for n := range uint64(seeds) {
						job := soak.RandomJob(100*uint64(placement)+10*uint64(style)+n, segmentSize)
						job.Records, job.Placement, job.Styles = 600, placement, []soak.Style{style}
						job.Faults = []soak.Fault{soak.Error, soak.Cut, soak.Panic, soak.FromOutside}
						tally, err := cluster.Run(t.Context(), job)
						require.NoError(t, err)
						total.Add(tally)
					}
					assert.Positive(t, total.Restores)
					assert.Equal(t, style != soak.Aligned, total.Replays > 0, "whether data in flight was replayed: %+v", total)
				})
			})
		}
	}
}
