package config_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
)

func TestDataflowTakesEverySetting(t *testing.T) {
	s := load(t, yamlFile("C.interval: 3 s\nC.timeout: 4 s\nM.network.min: 5 mb\nN.buffers-per-channel: 6\nio.tmp.dirs: /seven"))
	assert.Equal(t, dataflow.Config{
		Pool: s.Pool, Exchange: s.Exchange, Checkpoint: s.Checkpoint(), Supervisor: s.Supervisor(), Spill: s.Spill,
	}, s.Dataflow())
}

func TestBatchModeSpillsToTheFolder(t *testing.T) {
	for mode, want := range map[string]int{"BATCH": 1, "STREAMING": 0} {
		var b failover.Builder
		b.Operator("write", 1)
		b.Operator("read", 1)
		b.Connect("write", "read", failover.Pointwise, failover.Pipelined)
		graph, err := b.Build()
		require.NoError(t, err)
		folder := t.TempDir()
		var files, records []string
		job, err := dataflow.New(graph, dataflow.Operators{
			"write": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				return t.Output("read").Write(ctx, 0, []byte("record"))
			}),
			"read": dataflow.Stateless(func(ctx context.Context, t *dataflow.Task) error {
				files, _ = filepath.Glob(filepath.Join(folder, "*", "*"))
				for record, err := range t.Records(ctx) {
					if err != nil {
						return err
					}
					records = append(records, string(record))
				}
				return nil
			}),
		}, load(t, yamlFile("execution.runtime-mode: "+mode+"\nio.tmp.dirs: "+folder)).Dataflow())
		require.NoError(t, err)
		require.NoError(t, job.Run(t.Context(), nil))
		assert.Len(t, files, want, mode)
		assert.Equal(t, []string{"record"}, records, mode)
	}
}
