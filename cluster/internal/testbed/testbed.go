// Package testbed has what the tests of a cluster run on: an etcd on loopback, and certificates.
package testbed

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// An Etcd is one server in this process, which grants leases of a second.
type Etcd struct {
	t      testing.TB
	config *embed.Config
	server *embed.Etcd
	// Address is where clients reach it.
	Address string
}

// StartEtcd starts a server that ends with the test.
func StartEtcd(t testing.TB) *Etcd {
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.TickMs, config.ElectionMs = t.TempDir(), true, 10, 100
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	config.EnableGRPCGateway = false
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls, config.AdvertisePeerUrls = anyPort, anyPort, anyPort, anyPort
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	e := &Etcd{t: t, config: config}
	e.Start()
	e.Address = e.server.Clients[0].Addr().String()
	config.ListenClientUrls = []url.URL{{Scheme: "http", Host: e.Address}}
	t.Cleanup(e.Stop)
	return e
}

// Start starts the server again, with the data and the address that it had.
func (e *Etcd) Start() {
	var err error
	e.server, err = embed.StartEtcd(e.config)
	require.NoError(e.t, err)
	<-e.server.Server.ReadyNotify()
}

// Stop stops the server, if it runs.
func (e *Etcd) Stop() {
	if e.server != nil {
		e.server.Server.HardStop() // or else Close waits for the clients' watches
		e.server.Close()
		e.server = nil
	}
}

// Client returns a new client, which is closed with the test.
func (e *Etcd) Client(options ...grpc.DialOption) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{e.Address}, Logger: zap.NewNop(), DialOptions: options})
	require.NoError(e.t, err)
	e.t.Cleanup(func() { client.Close() })
	return client
}

// A Key is a certificate for 127.0.0.1 that has signed itself, and its private key.
type Key struct {
	Certificate []byte
	Private     ed25519.PrivateKey
}

// NewKey returns one that no other trusts.
func NewKey(t testing.TB) Key {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	template.Subject.CommonName = rand.Text()
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	return Key{certificate, private}
}

// TLS returns settings that show the certificate, and trust only that.
func (k Key) TLS() *tls.Config {
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.Certificate}))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{k.Certificate}, PrivateKey: k.Private}}, RootCAs: trusted}
}

// Listen returns a listener on loopback, which is closed with the test.
func Listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// Eventually waits for a condition, for long enough on a loaded machine.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waiting until %s", what)
	}
}
