package exchangetest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A Transport is a way from a writer to a gate.
type Transport struct {
	Name string
	// Synctest says that it works inside a bubble, as it uses no socket.
	Synctest bool
	// Pair returns both ends of a new connection. It is nil for Local.
	Pair func(testing.TB) (net.Conn, net.Conn)
}

// The transports.
var (
	Local = Transport{"local", true, nil}
	Pipe  = Transport{"pipe", true, PipePair}
	TCP   = Transport{"tcp", false, TCPPair}
	TLS   = Transport{"tls", false, TLSPair}
	Unix  = Transport{"unix", false, UnixPair}
)

// IsRemote reports whether the transport has a connection.
func (tr Transport) IsRemote() bool { return tr.Pair != nil }

// Run runs test as a subtest, inside a bubble if the transport allows it.
func (tr Transport) Run(t *testing.T, test func(*testing.T, Transport)) {
	t.Run(tr.Name, func(t *testing.T) {
		if tr.Synctest {
			synctest.Test(t, func(t *testing.T) { test(t, tr) })
		} else {
			test(t, tr)
		}
	})
}

// All returns every transport.
func All() []Transport { return []Transport{Local, Pipe, TCP, TLS, Unix} }

// Each runs test over every transport.
func Each(t *testing.T, test func(*testing.T, Transport)) {
	for _, tr := range All() {
		tr.Run(t, test)
	}
}

// EachRemote runs test over every transport that has a connection.
func EachRemote(t *testing.T, test func(*testing.T, Transport)) {
	for _, tr := range All() {
		if tr.IsRemote() {
			tr.Run(t, test)
		}
	}
}

// EachSynctest runs test over the transports that work inside a bubble, so it
// may use the fake clock and synctest.Wait.
func EachSynctest(t *testing.T, test func(*testing.T, Transport)) {
	for _, tr := range All() {
		if tr.Synctest {
			tr.Run(t, test)
		}
	}
}

// PipePair returns the ends of a net.Pipe.
func PipePair(tb testing.TB) (net.Conn, net.Conn) {
	a, b := net.Pipe()
	return closeAtEnd(tb, a), closeAtEnd(tb, b)
}

// TCPPair returns the ends of a connection on loopback.
func TCPPair(tb testing.TB) (net.Conn, net.Conn) { return socketPair(tb, "tcp", "127.0.0.1:0") }

// UnixPair returns the ends of a Unix socket.
func UnixPair(tb testing.TB) (net.Conn, net.Conn) {
	dir, err := os.MkdirTemp("", "headrace") //nolint:usetesting // TempDir's path can be too long for a socket
	require.NoError(tb, err)
	defer os.RemoveAll(dir)
	return socketPair(tb, "unix", filepath.Join(dir, "socket"))
}

// TLSPair returns a TLS client and server on loopback, which shake hands on first use.
func TLSPair(tb testing.TB) (net.Conn, net.Conn) {
	const host = "headrace.test"
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(tb, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(tb, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(tb, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)

	a, b := TCPPair(tb)
	return tls.Client(a, &tls.Config{RootCAs: roots, ServerName: host}),
		tls.Server(b, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
}

func socketPair(tb testing.TB, network, address string) (net.Conn, net.Conn) {
	listener, err := net.Listen(network, address)
	require.NoError(tb, err)
	defer listener.Close()
	a, err := net.Dial(network, listener.Addr().String())
	require.NoError(tb, err)
	closeAtEnd(tb, a)
	b, err := listener.Accept()
	require.NoError(tb, err)
	return a, closeAtEnd(tb, b)
}

func closeAtEnd[C interface{ Close() error }](tb testing.TB, c C) C {
	tb.Cleanup(func() { c.Close() })
	return c
}
