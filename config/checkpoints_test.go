package config_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
)

func TestCheckpointKeysReachTheirFields(t *testing.T) {
	settings := load(t, yamlFile(`
execution.checkpointing: {interval: 2 s, min-pause: 3 s, timeout: 4 s, tolerable-failed-checkpoints: 0, unaligned.forced: true}
state: {backend: rocksdb, checkpoints: {num-retained: 5, dir: "file:///Data/checkpoints"}}
`))
	assert.Equal(t, checkpoint.Config{Interval: 2 * time.Second, Pause: 3 * time.Second, Timeout: 4 * time.Second, Keep: 5}, settings.Checkpoint())
	assert.Equal(t, "/Data/checkpoints", settings.CheckpointFolder)
	assert.Equal(t, []string{"execution.checkpointing.unaligned.forced", "state.backend"}, settings.Skipped)

	settings.CheckpointInterval = time.Hour
	assert.Equal(t, time.Hour, settings.Checkpoint().Interval)
	assert.Equal(t, 100, load(t, yamlFile("C.num-retained: 1000")).Checkpoint().Keep)

	assert.Equal(t, expand(`f:1: C.timeout: got "0", want 10 ms or more
f:2: C.tolerable-failed-checkpoints: got "-1", want 0 or more
f:3: C.mode: got "once", want one of EXACTLY_ONCE, AT_LEAST_ONCE`),
		refusal(t, yamlFile("C.timeout: 0\nC.tolerable-failed-checkpoints: -1\nC.mode: once")))
}

func TestThreeKeysMakeTheCheckpointMode(t *testing.T) {
	for text, want := range map[string]struct {
		mode          exchange.Mode
		overtakeAfter time.Duration
		unused        int
	}{
		"C.mode: EXACTLY_ONCE":                                               {exchange.Aligned, 0, 0},
		"C.mode: AT_LEAST_ONCE":                                              {exchange.Counted, 0, 0},
		"C.unaligned.enabled: true":                                          {exchange.Unaligned, 0, 0},
		"C.aligned-checkpoint-timeout: 1 s":                                  {exchange.Aligned, 0, 1},
		"C.unaligned: true\nC.aligned-checkpoint-timeout: 1 s":               {exchange.Aligned, time.Second, 0},
		"C.unaligned: true\nC.alignment-timeout: 1 s\nC.mode: AT_LEAST_ONCE": {exchange.Counted, 0, 2},
	} {
		settings := load(t, yamlFile(text))
		assert.Equal(t, want.mode, settings.Checkpoint().Mode, text)
		assert.Equal(t, want.overtakeAfter, settings.Checkpoint().OvertakeAfter, text)
		assert.Len(t, settings.Unused, want.unused, text)
	}
}

func TestSpillFolders(t *testing.T) {
	for _, text := range []string{
		"/A,/b c", " /A , /b c,", "/A" + string(os.PathListSeparator) + "/b c", "[/A, /b c]", "'file:/A, file:///b c'",
	} {
		assert.Equal(t, []string{"/A", "/b c"}, load(t, yamlFile("io.tmp.dirs: "+text)).Spill.Folders, text)
		assert.Equal(t, []string{"/A", "/b c"}, load(t, legacyFile("taskmanager.tmp.dirs: "+text)).Spill.Folders, text)
	}
}

func TestAddressLoadsAndIsRefusedWhenOpened(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, address := range []string{"hdfs://namenode:9000/flink", "hdfs:///flink", "s3://bucket", "file://host/flink"} {
		settings := load(t, yamlFile("C.dir: "+address+"\nio.tmp.dirs: "+address))
		_, err := checkpoint.OpenFolder(settings.CheckpointFolder)
		require.ErrorContains(t, err, address+", want the path of a folder on this machine")
		_, err = spill.Open(settings.Spill)
		require.ErrorContains(t, err, address+", want the path of a folder on this machine")
	}
	made, _ := os.ReadDir(".")
	assert.Empty(t, made)
}
