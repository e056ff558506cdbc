package blobstore_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/blob/memblob"
	"gocloud.dev/blob/s3blob"

	"github.com/headrace/headrace/cluster"
	"github.com/headrace/headrace/cluster/blobstore"
	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/cluster/internal/trial"
	"github.com/headrace/headrace/dataflow"
)

func TestInMemory(t *testing.T) {
	bucket := memblob.OpenBucket(nil)
	defer bucket.Close()
	checkBucket(t, bucket)
	checkJob(t, bucket)
}

func TestSharedFolderKeepsTheSameContract(t *testing.T) {
	checkStore(t, cluster.SharedFolder(t.TempDir()))
}

func TestMinIO(t *testing.T) {
	bucket := startMinIO(t)
	checkBucket(t, bucket)
	checkJob(t, bucket)
}

// startMinIO gives the server and its client fixed keys, and neither sees the environment.
func startMinIO(t *testing.T) *blob.Bucket {
	program := os.Getenv("HEADRACE_MINIO")
	if program == "" {
		t.Skip("set HEADRACE_MINIO to the path of the program minio")
	}
	const user, password = "headrace-test", "headrace-test-secret"
	listener := testbed.Listen(t)
	address := listener.Addr().String()
	listener.Close()
	server := exec.Command(program, "server", "--quiet", "--address", address, "--certs-dir", t.TempDir(), t.TempDir())
	server.Env = []string{
		"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + user, "MINIO_ROOT_PASSWORD=" + password,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
	}
	server.Stderr = t.Output()
	require.NoError(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })

	client := s3.New(s3.Options{
		BaseEndpoint: new("http://" + address), UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: user, SecretAccessKey: password}, nil
		}),
	})
	testbed.Eventually(t, "MinIO makes a bucket", func() bool {
		_, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("jobs")})
		return err == nil
	})
	bucket, err := s3blob.OpenBucket(t.Context(), client, "jobs", nil)
	require.NoError(t, err)
	t.Cleanup(func() { bucket.Close() })
	return bucket
}

func checkBucket(t *testing.T, bucket *blob.Bucket) {
	for _, key := range []string{"beside", "a/below/file", "ab/file"} {
		require.NoError(t, bucket.WriteAll(t.Context(), key, nil, nil))
	}
	store := blobstore.New(bucket, "a/")
	checkStore(t, store)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if w, err := store.Create(ctx, "never"); err == nil {
		require.Error(t, w.Close())
	}
}

// checkJob has one worker after another resume a job from the bucket.
func checkJob(t *testing.T, bucket *blob.Bucket) {
	shape := trial.Shape{Dir: t.TempDir(), Wide: 2, Records: 2000}
	config := cluster.DefaultConfig()
	config.Job, config.Etcd, config.Store = "job", testbed.StartEtcd(t).Client(), blobstore.New(bucket, "job/")
	run := func(checkpoints int) error {
		job, err := shape.Job(trial.Config(), func(*dataflow.Task, trial.Moment) error { return nil })
		require.NoError(t, err)
		config.Listener, config.TLS = testbed.Listen(t), testbed.NewKey(t).TLS()
		worker, err := cluster.NewWorker(job, config)
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		result := make(chan error, 1)
		go func() { result <- worker.Run(ctx) }()
		if checkpoints > 0 {
			testbed.Eventually(t, "checkpoints complete", func() bool { return worker.Stats().Checkpoints.Completed >= checkpoints })
			stop()
		}
		return <-result
	}
	require.ErrorIs(t, run(12), context.Canceled)
	names, err := config.Store.List(t.Context())
	require.NoError(t, err)
	require.Less(t, len(names), 2*12, "old checkpoints are removed")
	require.NoError(t, shape.Hurry())
	require.NoError(t, run(0))
	shape.Check(t)
}

func checkStore(t *testing.T, store cluster.Store) {
	ctx := t.Context()
	large := make([]byte, 17<<20) // several parts of an upload
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	files := map[string][]byte{"empty": {}, "small.state": []byte("small"), "large.state": large}
	for name, data := range files {
		w, err := store.Create(ctx, name)
		require.NoError(t, err)
		_, err = w.Write(data)
		require.NoError(t, err)
		require.NoError(t, w.Close())
	}
	names, err := store.List(ctx)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"empty", "small.state", "large.state"}, names)

	for name, want := range files {
		r, err := store.Open(ctx, name)
		require.NoError(t, err)
		got, err := io.ReadAll(r)
		require.NoError(t, err)
		require.NoError(t, r.Close())
		require.True(t, bytes.Equal(want, got), name)

		require.NoError(t, store.Remove(ctx, name))
		require.NoError(t, store.Remove(ctx, name))
		_, err = store.Open(ctx, name)
		require.ErrorIs(t, err, fs.ErrNotExist)
	}

	abandoned, cancel := context.WithCancel(ctx)
	defer cancel()
	w, err := store.Create(abandoned, "abandoned")
	require.NoError(t, err)
	_, err = w.Write([]byte("half"))
	require.NoError(t, err)
	cancel()
	require.Error(t, w.Close(), "a file that may be cut short must not pass for whole")
}
