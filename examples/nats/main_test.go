package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/pool"
)

// A rig is a broker, and a service with the settings of config.yaml but quicker.
type rig struct {
	*testing.T
	ctx     context.Context
	broker  *broker
	service *service
	sent    totals
	address net.Addr
	folder  string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	settings, err := config.Load(config.File("config.yaml"), config.Map("quicker", map[string]string{
		"execution.checkpointing.interval":                   "20 ms",
		"restart-strategy.exponential-delay.initial-backoff": "10 ms",
		"restart-strategy.exponential-delay.max-backoff":     "50 ms",
	}))
	require.NoError(t, err)
	dir := t.TempDir()
	b, err := startBroker(ctx, dir)
	require.NoError(t, err)
	t.Cleanup(b.stop)
	r := &rig{T: t, ctx: ctx, broker: b, sent: totals{}, service: &service{
		settings: settings, url: b.url(),
		logger:  slog.New(slog.NewTextHandler(t.Output(), nil)),
		process: func(message) error { return nil },
	}}
	r.useFolder(t.TempDir())
	return r
}

func (r *rig) listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r, err)
	r.Cleanup(func() { listener.Close() })
	r.address = listener.Addr()
	return listener
}

// start runs the service until the test ends, and then checks that no buffer has leaked.
func (r *rig) start() {
	ctx, cancel := context.WithCancel(r.ctx)
	listener, ended := r.listen(), make(chan error)
	go func() { ended <- r.service.run(ctx, listener) }()
	r.Cleanup(func() {
		cancel()
		err := <-ended
		require.ErrorIs(r, err, context.Canceled)
		require.NotErrorAs(r, err, new(*pool.LeakError))
	})
}

func (r *rig) publish(from, to int) { require.NoError(r, r.broker.publish(r.ctx, from, to, r.sent)) }

func (r *rig) awaitBacklog(messages int) { require.NoError(r, r.broker.awaitBacklog(r.ctx, messages)) }

func (r *rig) requireCountedOnce() {
	r.awaitBacklog(0)
	r.service.report.await(r.ctx, r.sent.messages())
	require.Equal(r, r.sent, r.service.report.read())
}

// scrape returns each metric summed over its labels, and the number of series.
func (r *rig) scrape() (sums map[string]float64, series int) {
	response, err := http.Get(fmt.Sprintf("http://%v/metrics", r.address))
	require.NoError(r, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(response.Body)
	require.NoError(r, err)
	sums = map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			sums[name] += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			series++
		}
	}
	return sums, series
}

// awaitSum waits until the sum of some metrics reaches a value.
func (r *rig) awaitSum(atLeast float64, names ...string) {
	for {
		sums, _ := r.scrape()
		var sum float64
		for _, name := range names {
			sum += sums[name]
		}
		if sum >= atLeast {
			return
		}
		require.NoError(r, r.ctx.Err(), "%s is %v, want at least %v", names, sum, atLeast)
		time.Sleep(10 * time.Millisecond)
	}
}

func TestEveryMessageIsCountedOnceThroughFailures(t *testing.T) {
	const messages = 6000
	r := newRig(t)
	var processed atomic.Int64
	r.service.process = func(message) error {
		time.Sleep(200 * time.Microsecond)
		switch processed.Add(1) {
		case 1000, 5000:
			return errors.New("simulated failure")
		case 3000:
			panic("simulated panic")
		}
		return nil
	}
	r.publish(0, messages/2)
	r.start()
	r.awaitSum(1, "headrace_gate_records_total")
	_, seriesBefore := r.scrape()

	r.awaitBacklog(messages / 3)
	require.NoError(t, r.broker.restart())
	r.publish(messages/2, messages)
	r.awaitBacklog(messages / 3)
	require.NoError(t, r.broker.restart())
	r.requireCountedOnce()

	sums, series := r.scrape()
	require.Equal(t, seriesBefore, series)
	require.Greater(t, processed.Load(), int64(messages), "some messages were replayed")
	require.GreaterOrEqual(t, sums["headrace_job_restarts_total"], 3.0)
	require.GreaterOrEqual(t, sums["headrace_writer_records_total"], float64(processed.Load()))
	require.Positive(t, sums["headrace_gate_debloat_limit_bytes"])
	const budget = 256 << 10
	require.EqualValues(t, budget, sums["headrace_budget_limit_bytes"])
	require.Greater(t, sums["headrace_writer_written_bytes_total"], 5.0*budget)
	require.Positive(t, sums["headrace_budget_peak_held_bytes"])
	require.LessOrEqual(t, sums["headrace_budget_peak_held_bytes"], float64(budget))
}

func TestStalledTasksStopFetchesAndAcknowledgements(t *testing.T) {
	const messages = 3000
	r := newRig(t)
	stall := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stall) })
	defer resume()
	r.service.process = func(message) error { <-stall; return nil }
	r.publish(0, messages)
	r.start()
	r.awaitSum(0.3, "headrace_writer_backpressure_soft_seconds_total", "headrace_writer_backpressure_hard_seconds_total")

	consumer, err := r.broker.client.Consumer(r.ctx, streamName, consumerName)
	require.NoError(t, err)
	info := consumer.CachedInfo()
	sums, _ := r.scrape()
	require.LessOrEqual(t, float64(info.Delivered.Consumer), sums["headrace_writer_records_total"]+batchSize)
	require.Less(t, info.Delivered.Consumer, uint64(messages/2))
	require.EqualValues(t, info.Delivered.Consumer, info.NumAckPending, "nothing is acknowledged")

	resume()
	r.requireCountedOnce()
}

func TestWhatNoRestartCanMendEndsTheService(t *testing.T) {
	for want, change := range map[string]func(*config.Settings){
		"execution.checkpointing.interval": func(s *config.Settings) { s.CheckpointInterval = 0 },
		"not enough network buffers":       func(s *config.Settings) { s.Pool.SegmentSize = 128 << 10 },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			change(&r.service.settings)
			r.requireRefusal(want)
		})
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, demo(t.Context(), "config.yaml", 1500, 0, slog.New(slog.NewTextHandler(&out, nil))), &out)
	require.Regexp(t, `(?s)simulated crash.*restarting the broker.*counted once`, out.String())
}
