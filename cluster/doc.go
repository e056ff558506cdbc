// Package cluster runs a dataflow job on several processes, and moves its tasks when
// one of them dies.
//
// Every process makes the same job, gives it to [NewWorker], and calls [Worker.Run].
// The workers find each other in etcd. One of them leads: it places the tasks,
// completes checkpoints and plans restarts. Records travel straight from worker to
// worker, over mutual TLS.
//
// docs/cluster.md says how to deploy a job, and what each kind of failure costs.
package cluster
