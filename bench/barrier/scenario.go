package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/debloat"
	"github.com/headrace/headrace/exchange"
)

const (
	parallelism        = 4
	recordBytes        = 256
	fastRate, slowRate = 200_000, 20_000 // bytes of payload a second, for each sink
	interval           = time.Second     // between ticks, and at least between checkpoints
)

var errOver = errors.New("the run is over")

type scenario struct {
	remote    bool
	mode      string
	target    time.Duration
	drop, end time.Duration
}

func (s scenario) settings() (exchange.Config, exchange.Mode, error) {
	config, mode := exchange.DefaultConfig(), exchange.Aligned
	config.Debloat.Target = s.target
	switch s.mode {
	case "aligned":
	case "classic":
		config.Debloat.Enabled, config.Debloat.Policy = true, debloat.Classic{}
	case "debloat":
		config.Debloat.Enabled = true
	case "unaligned":
		mode = exchange.Unaligned
	default:
		return config, mode, fmt.Errorf("-mode is %q, want aligned, classic, debloat or unaligned", s.mode)
	}
	return config, mode, nil
}

func (s scenario) run(ctx context.Context, out io.Writer) error {
	config, mode, err := s.settings()
	if err != nil {
		return err
	}
	e, err := connect(ctx, config, s.remote)
	defer e.close()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "barrier")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := checkpoint.OpenFolder(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	j := &job{edge: e, drop: s.drop, stop: stop, store: folder}
	if err := j.begin(ctx, mode); err != nil {
		return err
	}

	lines := json.NewEncoder(out)
	for at := interval; at <= s.end && sleepUntil(ctx, j.start.Add(at)); at += interval {
		if err := lines.Encode(j.tick(at)); err != nil {
			stop(err)
		}
	}
	stop(errOver)
	j.tasks.Wait()
	if err := context.Cause(ctx); !errors.Is(err, errOver) {
		return err
	}
	return s.report(lines, j.log.done, j.log.unfinished(s.end))
}

// sleepUntil reports whether the time came before ctx ended.
func sleepUntil(ctx context.Context, t time.Time) bool {
	select {
	case <-time.After(time.Until(t)):
		return true
	case <-ctx.Done():
		return false
	}
}
