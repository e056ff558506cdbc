package spill_test

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const segmentSize = 256

// A rig is a store in a folder of its own, which must be empty in the end.
type rig struct {
	*spill.Store
	tb     testing.TB
	folder string
	budget *pool.Global
}

func newRig(tb testing.TB, segments int, change ...func(*spill.Config)) *rig {
	r := &rig{tb: tb, folder: tb.TempDir(), budget: exchangetest.Budget(tb, segments, segmentSize)}
	config := spill.DefaultConfig()
	config.Folders = []string{r.folder}
	for _, f := range change {
		f(&config)
	}
	var err error
	r.Store, err = spill.Open(config)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		assert.NoError(tb, r.Close())
		left, _ := filepath.Glob(filepath.Join(r.folder, "*"))
		assert.Empty(tb, left)
		stats := r.Stats()
		assert.Zero(tb, int64(stats.OpenFiles+stats.Partitions)+stats.Bytes, "%+v", stats)
	})
	return r
}

func oneReadBuffer(c *spill.Config) { c.ReadBuffers = 1 }

func idOf(producer int) failover.Partition { return failover.Partition{Edge: 3, Producer: producer} }

func (r *rig) writer(producer, targets int) (*exchange.Writer, *spill.Partition) {
	w, p, err := r.NewWriter(r.budget, idOf(producer), targets, exchange.DefaultConfig())
	require.NoError(r.tb, err)
	r.tb.Cleanup(func() { _ = w.Close() })
	return w, p
}

func (r *rig) complete(w *exchange.Writer) {
	require.NoError(r.tb, w.Finish())
	require.NoError(r.tb, w.Wait(exchangetest.Context(r.tb)))
}

// partition gives each target so many numbered records.
func (r *rig) partition(producer, targets, records, size int) *spill.Partition {
	w, p := r.writer(producer, targets)
	ctx := exchangetest.Context(r.tb)
	for seq := range records {
		for target := range targets {
			require.NoError(r.tb, w.Write(ctx, target, exchangetest.Record(producer, seq, size)))
		}
	}
	r.complete(w)
	return p
}

func (r *rig) reader() *spill.Reader {
	reader, err := r.NewReader(r.budget)
	require.NoError(r.tb, err)
	r.tb.Cleanup(func() { _ = reader.Close() })
	return reader
}

// A route takes spilled channels to gates over one transport.
type route struct {
	*rig
	link      *exchangetest.Link
	receiving *pool.Global
	shared    *spill.Reader // nil if each gate has its own
	config    exchange.Config
}

func (r *rig) route(tr exchangetest.Transport) *route {
	rt := &route{rig: r, receiving: r.budget, config: exchange.DefaultConfig()}
	if tr.IsRemote() {
		rt.receiving, rt.shared = exchangetest.Budget(r.tb, 4096, segmentSize), r.reader()
	}
	rt.link = tr.Link(r.tb, r.budget, rt.receiving)
	return rt
}

func (rt *route) channels(target int, partitions ...*spill.Partition) (channels []*exchange.Channel) {
	reader := rt.shared
	if reader == nil {
		reader = rt.reader()
	}
	for _, p := range partitions {
		c, err := reader.Channel(p, target)
		require.NoError(rt.tb, err)
		channels = append(channels, rt.link.Carry(c))
	}
	return channels
}

func (rt *route) gate(target int, partitions ...*spill.Partition) *exchange.Gate {
	return exchangetest.NewGate(rt.tb, rt.receiving, rt.config, rt.channels(target, partitions...)...)
}

func dataFiles(tb testing.TB, folder string) (paths []string) {
	require.NoError(tb, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(path, ".lock") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}
