package cluster

import (
	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/cluster/internal/mesh"
	"github.com/headrace/headrace/cluster/internal/registry"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// protocol must grow whenever workers of two builds would misunderstand each other.
const protocol = 1

// A message crosses a link as JSON. It has one field, as does whatever it holds.
//
// Nothing is acknowledged or sent again. When the link between a worker and its leader
// breaks, both forget all that it carried, and the worker joins anew.
type message struct {
	Up   *toLeader `json:",omitzero"`
	Down *toWorker `json:",omitzero"`
}

type toLeader struct {
	// Join comes first, from a worker that runs nothing.
	Join    *join              `json:",omitzero"`
	Report  *recovery.Report   `json:",omitzero"`
	Saved   *checkpoint.Report `json:",omitzero"`
	Settled *settle            `json:",omitzero"`
	// Probe names a file that the worker has stored, and is answered with Probed.
	Probe string `json:",omitzero"`
	// Leave asks for a hand-over, which ends with Dismiss.
	Leave bool `json:",omitzero"`
}

type toWorker struct {
	// Underway says that the job has had the workers that it needs to start.
	Underway bool `json:",omitzero"`
	// Restore is one of the states for the next Start, which might be too large with them all.
	Restore *checkpoint.TaskState `json:",omitzero"`
	Start   *start                `json:",omitzero"`
	// Obey cancels a part, or lets one of its tasks proceed.
	Obey    *recovery.Answer  `json:",omitzero"`
	Order   *checkpoint.Order `json:",omitzero"`
	Settle  *settle           `json:",omitzero"`
	Discard *discard          `json:",omitzero"`
	Probed  *probed           `json:",omitzero"`
	Dismiss bool              `json:",omitzero"`
}

type join struct {
	// Memory is the bytes that the worker's tasks can require.
	Memory int64
}

type probed struct{ Missing bool }

type start struct {
	Answer   recovery.Answer
	Rescaled bool `json:",omitzero"`
	// Hosts has the region's tasks, and the producers of the part's blocking inputs.
	Hosts map[failover.Task]host
}

// A host is where an attempt of a task runs or ran.
type host struct {
	Worker  registry.ID
	Attempt int
}

// A settle is sent back once a part has carried out the commits that it was given.
type settle struct {
	Region failover.Region
	Token  int
}

// A discard removes a partition that nobody will read.
type discard struct {
	Partition failover.Partition
	Attempt   int
}

// A letter is a message, and the link that it came by.
type letter[T any] struct {
	link *mesh.Link
	body *T
}

func tellLeader(link *mesh.Link, m toLeader) { link.Send(message{Up: &m}) }
func tellWorker(link *mesh.Link, m toWorker) { link.Send(message{Down: &m}) }
