package main

import (
	"bytes"
	"encoding/json"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestShortRunInVirtualTime(t *testing.T) {
	for mode, want := range map[string][2]float64{"aligned": {1500, 3000}, "debloat": {50, 150}, "unaligned": {0, 13}} {
		synctest.Test(t, func(t *testing.T) {
			var out bytes.Buffer
			s := scenario{mode: mode, target: 100 * time.Millisecond, drop: 5 * time.Second, end: 9 * time.Second}
			require.NoError(t, s.run(t.Context(), &out))
			lines := bytes.Split(bytes.TrimSpace(out.Bytes()), []byte("\n"))
			var third tick
			require.NoError(t, json.Unmarshal(lines[2], &third))
			require.InEpsilon(t, parallelism*fastRate/recordBytes, third.Records, 0.3, mode)
			var fast summary
			require.NoError(t, json.Unmarshal(lines[len(lines)-2], &fast))
			require.InDelta(t, (want[0]+want[1])/2, fast.SteadyDuration, (want[1]-want[0])/2, mode)
		})
	}
}

func TestSettledIsTheFirstOfTheLastGoodCheckpoints(t *testing.T) {
	all := []timing{{At: 29e3, Duration: 1500}, {At: 31e3, Duration: 8000}, {At: 39e3, Duration: 900}, {At: 40e3, Duration: 950}}
	settled := func(all []timing, unfinished time.Duration) int64 {
		return scenario{}.summarise("slow", 30*time.Second, all, unfinished).Settled
	}
	require.EqualValues(t, 9000, settled(all, time.Second))
	require.EqualValues(t, 0, settled(all[2:], 0))
	require.EqualValues(t, -1, settled(all[:2], 0))
	require.EqualValues(t, -1, settled(all, 3*time.Second))
}

func TestUnknownModeIsNamed(t *testing.T) {
	require.ErrorContains(t, scenario{mode: "fast"}.run(t.Context(), io.Discard), `-mode is "fast"`)
}
