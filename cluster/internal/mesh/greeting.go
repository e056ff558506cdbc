package mesh

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/headrace/headrace/cluster/internal/registry"
)

// maxGreeting bounds what is read from a peer that has not been admitted yet.
const maxGreeting = 8 << 10

var magic = [4]byte{'H', 'D', 'R', 'W'}

// ErrRefused reports a worker that the others will not work with.
var ErrRefused = errors.New("refused")

// An Identity is what all the workers of a job have in common.
type Identity struct {
	Protocol int
	Job      string
	Version  string
	Graph    string
}

// A hello is the first thing that the dialling worker says, after any TLS handshake.
type hello struct {
	Identity
	SegmentSize int
	From, To    registry.ID
}

// A reply answers a hello.
type reply struct {
	Refusal string `json:",omitzero"`
	// Final is true if the worker that was meant has answered, and will always refuse.
	Final bool `json:",omitzero"`
	// Outdated is true if the dialling worker is only behind etcd, and will catch up.
	Outdated bool `json:",omitzero"`
}

func (r *reply) Error() string { return "refused: " + r.Refusal }
func (r *reply) Unwrap() error { return ErrRefused }

// judge returns why a peer is refused, or nil.
func (own hello) judge(peer hello) *reply {
	differs := func(what string, theirs, ours any) *reply {
		return &reply{
			Refusal: fmt.Sprintf("the joining worker has %s %.600v, and the running one has %.600v", what, theirs, ours),
			Final:   peer.Job == own.Job && peer.To == own.From,
		}
	}
	switch {
	case peer.Protocol != own.Protocol:
		return differs("Headrace's cluster protocol", strconv.Itoa(peer.Protocol), strconv.Itoa(own.Protocol))
	case peer.Job != own.Job:
		return differs("the job", strconv.Quote(peer.Job), strconv.Quote(own.Job))
	case peer.Version != own.Version:
		return differs("the version", strconv.Quote(peer.Version), strconv.Quote(own.Version))
	case peer.Graph != own.Graph:
		return differs("the graph", strconv.Quote(peer.Graph), strconv.Quote(own.Graph))
	case peer.SegmentSize != own.SegmentSize:
		return differs("the segment size", strconv.Itoa(peer.SegmentSize), strconv.Itoa(own.SegmentSize))
	case peer.To != own.From || peer.From <= own.From:
		return &reply{Refusal: "another worker has this address now", Outdated: true}
	}
	return nil
}

func writeGreeting(w io.Writer, greeting any) error {
	text, err := json.Marshal(greeting)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.LittleEndian.AppendUint32(magic[:], uint32(len(text))), text...))
	return err
}

func readGreeting(r io.Reader, greeting any) error {
	var header struct {
		Magic [4]byte
		Size  uint32
	}
	if err := binary.Read(r, binary.LittleEndian, &header); err != nil {
		return err
	}
	if header.Magic != magic {
		return &reply{Refusal: "the peer is not a Headrace worker, or only one of the two uses TLS"}
	}
	if header.Size > maxGreeting {
		return &reply{Refusal: fmt.Sprintf("a greeting has %d bytes, and the limit is %d", header.Size, maxGreeting)}
	}
	text := make([]byte, header.Size)
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return json.Unmarshal(text, greeting)
}

// greet is the dialling side's part.
func greet(ctx context.Context, conn net.Conn, settings *tls.Config, address string, own hello) (net.Conn, error) {
	if settings != nil {
		if settings = settings.Clone(); settings.ServerName == "" {
			settings.ServerName, _, _ = net.SplitHostPort(address) // it has been dialled
		}
		settings.MinVersion = max(settings.MinVersion, tls.VersionTLS13)
		secure := tls.Client(conn, settings)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, refusedByTLS(err)
		}
		conn = secure
	}
	// A refusal can overtake the hello, so it is read even if that could not be written.
	var answer reply
	writeErr := writeGreeting(conn, own)
	if err := readGreeting(conn, &answer); err != nil {
		return nil, refusedByTLS(err)
	}
	if answer.Refusal != "" {
		return nil, &answer
	}
	return conn, writeErr
}

// refusedByTLS tells a failure to authenticate from one of the network.
func refusedByTLS(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return &reply{Refusal: "the peer does not use TLS"}
	}
	if untrusted || alert != nil && alert.Op == "remote error" {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}

// authenticate is the accepting side's TLS handshake. Whatever the settings say of
// clients, the peer must prove itself.
func authenticate(ctx context.Context, conn net.Conn, settings *tls.Config) (net.Conn, error) {
	if settings == nil {
		return conn, nil
	}
	settings = settings.Clone()
	settings.MinVersion, settings.ClientAuth = max(settings.MinVersion, tls.VersionTLS13), tls.RequireAndVerifyClientCert
	if settings.ClientCAs == nil {
		settings.ClientCAs = settings.RootCAs
	}
	secure := tls.Server(conn, settings)
	err := secure.HandshakeContext(ctx)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		_ = writeGreeting(conn, reply{Refusal: "the running worker requires TLS"}) // a courtesy
	}
	if err == nil && len(secure.ConnectionState().VerifiedChains) == 0 { // as GetConfigForClient can allow
		refusal := &reply{Refusal: "the joining worker has shown no certificate that was verified"}
		err = errors.Join(refusal, writeGreeting(secure, refusal))
	}
	return secure, err
}
