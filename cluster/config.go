package cluster

import (
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/invalid"
)

// maxName bounds the names that workers tell each other, in bytes.
const maxName = 255

// Config sets up one worker. Start from [DefaultConfig], and set at least Job, Etcd,
// Listener, TLS and Store.
type Config struct {
	// Job names the job in etcd, where its keys begin with "headrace/", the name and "/".
	Job string
	// Version is any text. Workers refuse one whose version differs, so change it when
	// the program's records or logic do.
	Version string
	// Name is for logs and for a [Placement]. If it is empty, the address is used.
	Name string

	// Etcd is borrowed until Run returns.
	Etcd *clientv3.Client
	// Listener accepts TCP connections from the other workers. Run closes it.
	Listener net.Listener
	// Address is the host and port that they dial. If it is empty, the listener's is used.
	Address string
	// TLS has the worker's certificate, which serves it as client and as server, and in
	// RootCAs the authority of the others'. Both sides are always verified. A dialled
	// worker's certificate must be for ServerName or, without one, the host of its address.
	TLS *tls.Config
	// InsecurePlaintext does without TLS. Anyone who can reach the listener can then read
	// and change the job's records.
	InsecurePlaintext bool
	// Store has the files of the job's checkpoints.
	Store Store

	// Lease is how long a worker may be silent before it counts as lost, in whole seconds.
	Lease time.Duration
	// Workers is how many must have joined before the job starts, so that it is spread
	// over them all. Once it has started, it goes on with as few as have room for it.
	Workers int
	// Placement chooses each task's worker.
	Placement Placement
	// HandOver is how long the checkpoint for a worker that is stopping may take.
	// After that its tasks move anyway, and repeat their work since the last one.
	HandOver time.Duration
	// Remote sets up the connections. Its Timeout must not be shorter than the lease.
	Remote remote.Config
}

// DefaultConfig has a lease of 10 seconds, starts with one worker, places tasks with
// [Spread], and gives a hand-over 20 seconds.
func DefaultConfig() Config {
	return Config{Lease: 10 * time.Second, Workers: 1, Placement: Spread, HandOver: 20 * time.Second, Remote: remote.DefaultConfig()}
}

// Validate reports every setting that is missing or out of range.
func (c Config) Validate() error {
	const short = "at most 255 bytes"
	return errors.Join(
		invalid.Unless(c.Job != "" && len(c.Job) <= maxName && !strings.Contains(c.Job, "/"), "cluster.Config.Job", `"`+c.Job+`"`, "1 to 255 bytes without a slash"),
		invalid.Unless(len(c.Version) <= maxName, "cluster.Config.Version", c.Version, short),
		invalid.Unless(len(c.Name) <= maxName, "cluster.Config.Name", c.Name, short),
		invalid.Unless(c.Etcd != nil, "cluster.Config.Etcd", "nil", "a client"),
		invalid.Unless(c.Listener != nil, "cluster.Config.Listener", "nil", "a TCP listener"),
		c.validateAddress(),
		c.validateTLS(),
		invalid.Unless(c.Store != nil, "cluster.Config.Store", "nil", "one such as a SharedFolder"),
		invalid.Unless(c.Lease > 0 && c.Lease%time.Second == 0, "cluster.Config.Lease", c.Lease, "whole seconds, at least 1"),
		invalid.Unless(c.Workers > 0, "cluster.Config.Workers", c.Workers, "1 or more"),
		invalid.Unless(c.Placement != nil, "cluster.Config.Placement", "nil", "one such as Spread"),
		invalid.Unless(c.HandOver >= 0, "cluster.Config.HandOver", c.HandOver, "0 or more"),
		c.Remote.Validate(),
		invalid.Unless(c.Remote.Timeout >= c.Lease, "cluster.Config.Remote.Timeout", c.Remote.Timeout, "at least the Lease, "+c.Lease.String()),
	)
}

func (c Config) address() string {
	if c.Address == "" && c.Listener != nil {
		return c.Listener.Addr().String()
	}
	return c.Address
}

func (c Config) validateAddress() error {
	host, port, err := net.SplitHostPort(c.address())
	dialable := err == nil && host != "" && port != "" && port != "0" && !net.ParseIP(host).IsUnspecified()
	return invalid.Unless(dialable || c.address() == "", "cluster.Config.Address", c.address(), "the host and port at which the other workers reach this one")
}

func (c Config) validateTLS() error {
	const field = "cluster.Config.TLS"
	switch t := c.TLS; {
	case c.InsecurePlaintext:
		return invalid.Unless(t == nil, field, "set", "nil with InsecurePlaintext")
	case t == nil:
		return invalid.Field(field, "nil", "settings for mutual TLS, or InsecurePlaintext")
	default:
		return errors.Join(
			invalid.Unless(len(t.Certificates) > 0 || t.GetCertificate != nil && t.GetClientCertificate != nil,
				field+".Certificates", "empty", "the worker's own, or both GetCertificate and GetClientCertificate"),
			// The system's authorities would let in anyone who has a public certificate.
			invalid.Unless(t.RootCAs != nil, field+".RootCAs", "nil", "the authority that signs the workers' certificates"),
			invalid.Unless(!t.InsecureSkipVerify, field+".InsecureSkipVerify", true, "false"),
		)
	}
}
