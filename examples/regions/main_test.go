package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
)

func TestExplainsEachRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, compare(t.Context(), &out))
		regional, full, _ := strings.Cut(out.String(), "With the full planner")
		require.Regexp(t, `restarting 2 of 9 tasks:\s+\[read\[2\] square\[2\]\] +square\[2\] failed`, regional)
		require.Regexp(t, `restarting 3 of 9 tasks:.*\n.*sum\[0\] failed\n.*square\[\d\] is needed by sum\[0\]`, regional)
		require.Equal(t, 2, strings.Count(full, "restarting 9 of 9 tasks"))
		require.Contains(t, full, "region redid 37500 ", "half of the failed lane, and the lost one")
	})
}

func TestFullPlannerRedoesEveryLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redone, err := run(t.Context(), failover.Full{}, io.Discard)
		require.NoError(t, err)
		require.GreaterOrEqual(t, redone, int64(perLane/2+lanes*perLane))
	})
}
