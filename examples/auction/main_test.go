package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/examples/auction/job"
)

func TestMain(m *testing.M) {
	if os.Getenv("AUCTION_IS_CHILD") != "" {
		main()
		return
	}
	m.Run()
}

func TestKilledAndRescaledGivesTheSameLines(t *testing.T) {
	const events = 300_000
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	committed := func() int {
		files, _ := filepath.Glob(filepath.Join(dir, "out", "*"))
		return len(files)
	}
	for run := range 9 {
		var log bytes.Buffer
		before, rate := committed(), 100_000*min(8-run, 1)
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-dir", dir, fmt.Sprint("-events=", events),
			fmt.Sprint("-parallelism=", 1+random.IntN(4)), fmt.Sprint("-rate=", rate))
		cmd.Env, cmd.Stderr = append(os.Environ(), "AUCTION_IS_CHILD=1"), &log
		require.NoError(t, cmd.Start())
		go func() {
			for rate > 0 && run%2 == 0 && committed() == before && t.Context().Err() == nil {
				time.Sleep(time.Millisecond) // so that these runs get somewhere, however slow the machine
			}
			if time.Sleep(rand.N(120 * time.Millisecond)); rate > 0 {
				_ = cmd.Process.Kill() // it may have finished
			}
		}()
		if err := cmd.Wait(); rate == 0 || bytes.Contains(log.Bytes(), []byte("auction: ")) {
			require.NoError(t, err, &log)
		}
	}
	require.NoError(t, job.Check(dir, events))
	require.Error(t, job.Check(dir, events+100))
	staged, err := os.ReadDir(filepath.Join(dir, "staged"))
	require.NoError(t, err)
	require.Empty(t, staged)
}
