package main

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestJobResumesWithExactCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		ctx, cancel := context.WithTimeout(t.Context(), 4500*time.Millisecond)
		defer cancel()
		require.Error(t, run(ctx, dir, true))
		require.NoFileExists(t, filepath.Join(dir, "out", "the"))

		start := time.Now()
		require.NoError(t, run(t.Context(), dir, true))
		require.Less(t, time.Since(start), 7*time.Second, "it did not start again")
		for word, want := range map[string]string{"the": "the 300000\n", "mill": "mill 100000\n"} {
			got, err := os.ReadFile(filepath.Join(dir, "out", word))
			require.NoError(t, err)
			require.Equal(t, want, string(got))
		}
	})
}
