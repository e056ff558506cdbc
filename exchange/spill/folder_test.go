package spill_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/internal/exchangetest"
	"github.com/headrace/headrace/restart"
)

func in(folders ...string) func(*spill.Config) { return func(c *spill.Config) { c.Folders = folders } }

func open(folders ...string) (*spill.Store, error) {
	config := spill.DefaultConfig()
	config.Folders = folders
	return spill.Open(config)
}

func TestFilesOfACrashedRunAreRemoved(t *testing.T) {
	const variable = "HEADRACE_TEST_SPILL_FOLDER"
	if folder := os.Getenv(variable); folder != "" {
		newRig(t, 8, in(folder)).partition(0, 1, 10, 100)
		fmt.Println("written")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	folder := t.TempDir()
	stranger := filepath.Join(folder, "headrace-spill-notes.lock")
	require.NoError(t, os.WriteFile(stranger, nil, 0o600))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+folder, "TMPDIR="+t.TempDir())
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	require.Equal(t, "written\n", line)

	require.NoError(t, newRig(t, 8, in(folder)).Close())
	assert.Len(t, dataFiles(t, folder), 1, "the other process is alive")

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.NoError(t, newRig(t, 8, in(folder)).Close())
	left, _ := filepath.Glob(filepath.Join(folder, "*"))
	assert.Equal(t, []string{stranger}, left)
}

func TestStoresThatStartTogetherKeepTheirFiles(t *testing.T) {
	folder := t.TempDir()
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 20 {
				r := newRig(t, 8, in(folder))
				assert.NoError(t, r.partition(0, 1, 1, 20).Check())
				assert.NoError(t, r.Close())
			}
		})
	}
	group.Wait()
	left, _ := os.ReadDir(folder)
	assert.Empty(t, left)
}

func TestFoldersTakeTurns(t *testing.T) {
	a, b := filepath.Join(t.TempDir(), "new", "a"), filepath.Join(t.TempDir(), "b")
	r := newRig(t, 8, in(a, b))
	for producer := range 4 {
		r.partition(producer, 1, 1, 20)
	}
	assert.Len(t, dataFiles(t, a), 2)
	assert.Len(t, dataFiles(t, b), 2)
}

func TestWipedFolderIsUsedAgain(t *testing.T) {
	r := newRig(t, 8)
	old := r.partition(0, 1, 10, 100)
	if err := os.RemoveAll(r.folder); err != nil {
		t.Skip(err) // Windows keeps the lock file
	}
	requireLost(t, old.Check(), 0)
	p := r.partition(0, 1, 10, 100)
	require.NoError(t, newRig(t, 8, in(r.folder)).Close())
	assert.Equal(t, map[int]int{0: 10}, exchangetest.Drain(t.Context(), t, r.route(exchangetest.Local).gate(0, p)))
}

func TestFolderThatCannotBeUsed(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("file", nil, 0o600))
	_, err := open("good", "file")
	require.ErrorContains(t, err, "opening a spill folder")
	_, err = open("good", "hdfs://namenode/tmp")
	require.ErrorContains(t, err, "hdfs://namenode/tmp")
	assert.True(t, restart.IsPermanent(err))
	left, _ := filepath.Glob("*/*")
	assert.Empty(t, left)
}
