package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/examples/auction/job"
)

// The demonstration starts its own program again, which here is the test.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "worker" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestDemonstration(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demonstrate(t.Context(), &out), &out)
	require.Regexp(t, `(?s)Killing a worker.*restarts 13 tasks, because worker "worker-\d" was lost.*flowed again.*`+
		`Killing the leader.*restarts 13 tasks, because leader "worker-\d" was lost.*flowed again.*are exact`, out.String())
}

// These are the manual's commands.
func TestWorkerAloneAgainstAnEtcd(t *testing.T) {
	etcd, err := startEtcd(t.TempDir())
	require.NoError(t, err)
	defer etcd.Close()
	dir, certificate := t.TempDir(), filepath.Join(t.TempDir(), "worker.pem")
	require.NoError(t, run(t.Context(), []string{"certificate", certificate}))
	require.ErrorIs(t, run(t.Context(), []string{"certificate", certificate}), os.ErrExist)

	log, err := exec.CommandContext(t.Context(), os.Args[0], "worker", "-etcd", etcd.Clients[0].Addr().String(),
		"-cert", certificate, "-dir", dir, "-workers", "1", "-events", "100000").CombinedOutput()
	require.NoError(t, err, "%s", log)
	require.NoError(t, job.Check(dir, 100_000))

	require.ErrorContains(t, run(t.Context(), []string{"worker", "-dir", dir}), "-etcd")
}
