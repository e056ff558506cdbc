package exchange_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/internal/invariants"
)

// Each run moves several segments, so that an allocation per buffer shows as well as one per record.
func TestSteadyStateAllocatesNothing(t *testing.T) {
	if invariants.Enabled {
		t.Skip("the build records where each buffer is taken")
	}
	const records = 60
	record := make([]byte, 60)
	batch := slices.Repeat([][]byte{record}, records)
	each := func(write func() error) error {
		for range records {
			if err := write(); err != nil {
				return err
			}
		}
		return nil
	}
	for name, writes := range map[string]func(context.Context, *exchange.Writer) func() error{
		"Write": func(ctx context.Context, w *exchange.Writer) func() error {
			return func() error { return each(func() error { return w.Write(ctx, 0, record) }) }
		},
		"TryWrite to All": func(_ context.Context, w *exchange.Writer) func() error {
			return func() error { return each(func() error { <-w.Available(); return w.TryWrite(exchange.All, record) }) }
		},
		"WriteBatch": func(ctx context.Context, w *exchange.Writer) func() error {
			return func() error { _, err := w.WriteBatch(ctx, 0, batch); return err }
		},
		"larger than a segment": func(ctx context.Context, w *exchange.Writer) func() error {
			large := make([]byte, 1500)
			return func() error {
				_, err := w.WriteBatch(ctx, 0, batch[1:])
				return errors.Join(err, w.Write(ctx, 0, large))
			}
		},
		"Encoder": func(ctx context.Context, w *exchange.Writer) func() error {
			encoder, text := exchange.NewEncoder(w, appendText), string(record)
			return func() error { return each(func() error { return encoder.Write(ctx, 0, text) }) }
		},
	} {
		for _, timeout := range []time.Duration{0, time.Minute} {
			// TLS and net.Pipe allocate for themselves.
			for _, tr := range []xt.Transport{xt.Local, xt.TCP} {
				t.Run(fmt.Sprint(name, "/", timeout, "/", tr.Name), func(t *testing.T) {
					ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
					setup.SegmentSize, setup.FlushTimeout, setup.GrowBuffers = 1024, timeout, false
					w, g := tr.One(t, setup)
					write := writes(ctx, w)
					decoder := exchange.NewDecoder(g, func(data []byte) (int, error) { return len(data), nil })
					round := func() {
						err := write()
						w.Flush()
						if err = errors.Join(err, each(func() error { _, err := decoder.Read(ctx); return err })); err != nil {
							t.Fatal(err)
						}
					}
					for range 20 {
						round()
					}
					assert.Zero(t, testing.AllocsPerRun(50, round))
				})
			}
		}
	}
}

func TestBackPressureAllocatesNothing(t *testing.T) {
	if invariants.Enabled {
		t.Skip("the build records where each buffer is taken")
	}
	for _, polite := range []bool{false, true} {
		ctx, record := xt.Context(t), make([]byte, segmentFiller)
		w, g := xt.Local.One(t, xt.NewSetup(1, 1))
		producer := xt.Go(func() (err error) {
			for err == nil {
				if polite {
					<-w.Available()
				}
				err = w.Write(ctx, 0, record)
			}
			return err
		})
		assert.Zero(t, testing.AllocsPerRun(50, func() {
			for range 50 {
				if _, err := g.Read(ctx); err != nil {
					t.Fatal(err)
				}
			}
		}))
		g.Close()
		require.ErrorIs(t, producer.Wait(), exchange.ErrClosed)
	}
}
