package config_test

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/config"
)

// Flink's own forms are covered by the conformance tests.
func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1.5 s": 1500 * time.Millisecond, "1h30m": 90 * time.Minute, "1 d 2 h 3 min": 26*time.Hour + 3*time.Minute,
		"0.29 s": 290 * time.Millisecond, "1.9 ns": 1, "PT010S": 10 * time.Second, "010.5s": 10500 * time.Millisecond,
		time.Duration(math.MaxInt64).String(): math.MaxInt64,
	} {
		var got config.Duration
		require.NoError(t, got.Set(text))
		assert.Equal(t, want, time.Duration(got), text)
	}
	for _, text := range []string{"0.5", "1h30", "1 000 ms", "1,5 s", "1s1s", "1s1h", "1h-5m", "106752 d", "PT" + strings.Repeat("0", 200) + "S"} {
		got := config.Duration(7)
		require.Error(t, got.Set(text), text)
		assert.Equal(t, config.Duration(7), got)
	}
}

func TestSize(t *testing.T) {
	for text, want := range map[string]config.Size{"32 KiB": 32 << 10, "2GiB": 2 << 30, "1 TiB": 1 << 40, "1.5g": 3 << 29, "0.1 kb": 102} {
		var got config.Size
		require.NoError(t, got.Set(text))
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"1.024", "1,024 kb", "1g512m", "8388608 tb", strings.Repeat("0", 200)} {
		require.Error(t, new(config.Size).Set(text), text)
	}
}

func TestQuantitiesAsText(t *testing.T) {
	type quantities struct {
		D []config.Duration
		S []config.Size
	}
	want := quantities{[]config.Duration{0, 1, 1000, 90e9, 3600e9, math.MaxInt64}, []config.Size{0, 1025, 3 << 29, math.MaxInt64}}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	assert.JSONEq(t, `{"D": ["0", "1 ns", "1 micros", "90 s", "1 h", "9223372036854775807 ns"],
		"S": ["0", "1025 b", "1536 mb", "9223372036854775807 b"]}`, string(text))
	var got quantities
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, got)
}
