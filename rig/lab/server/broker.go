package server

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// broker is the embedded NATS server. It takes TLS and a member's secret on every address.
type broker struct {
	*natsd.Server
	members     *members
	certificate tls.Certificate
	// url is for invitations, and localURL for this machine.
	url, localURL string
}

func startBroker(config Config, m *members) (*broker, error) {
	listen := cmp.Or(config.Listen, DefaultListen)
	host, portText, err := net.SplitHostPort(listen)
	port, badPort := strconv.ParseUint(portText, 10, 16)
	if err != nil || badPort != nil {
		return nil, fmt.Errorf("write the address to listen on as HOST:PORT, such as 0.0.0.0:4290, not %q", listen)
	}
	public, local := host, host
	if host == "" || net.ParseIP(host).IsUnspecified() {
		public, _ = os.Hostname() // which cannot fail on Linux
		local = "127.0.0.1"
	}
	advertised := ""
	if config.Advertise != "" {
		if public, advertised, err = net.SplitHostPort(config.Advertise); err != nil {
			public = config.Advertise
		}
	}
	b := &broker{members: m}
	if b.certificate, err = OwnCertificate(filepath.Join(config.Dir, "tls.pem"), public, local); err != nil {
		return nil, err
	}
	b.Server, err = natsd.NewServer(&natsd.Options{
		ServerName: lab.ServerName, Host: host, Port: cmp.Or(int(port), natsd.RANDOM_PORT), NoSigs: true,
		JetStream: true, StoreDir: config.Dir, SyncAlways: true, JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 64 << 20,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{b.certificate}, MinVersion: tls.VersionTLS13}, TLSTimeout: 10,
		CustomClientAuthentication: b, AuthTimeout: 30, MaxConn: 10_000, MaxSubs: 10_000, PingInterval: 20 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	log := brokerLog{config.Log, make(chan error, 1)}
	b.SetLogger(log, false, false)
	b.Start()
	for !b.ReadyForConnections(10 * time.Millisecond) {
		select {
		case err := <-log.fatal:
			b.stop()
			return nil, err
		default:
		}
	}
	_, portText, _ = net.SplitHostPort(b.Addr().String())
	b.url, b.localURL = "tls://"+net.JoinHostPort(public, cmp.Or(advertised, portText)), "tls://"+net.JoinHostPort(local, portText)
	return b, nil
}

// Check lets a member in, to the subjects of its own name alone.
func (b *broker) Check(c natsd.ClientAuthentication) bool {
	who, known := b.members.connect(c.GetOpts().Username, c.GetOpts().Password)
	user := &natsd.User{Username: who.Name}
	if who != lab.Server {
		user.Permissions = &natsd.Permissions{
			Publish: &natsd.SubjectPermission{Allow: []string{who.Publishes()}}, Subscribe: &natsd.SubjectPermission{Allow: []string{who.Subscribes()}},
		}
	}
	if known {
		c.RegisterUser(user)
	}
	return known
}

// kick closes the connections of a name that is no longer a member's.
func (b *broker) kick(name string) error {
	connections, err := b.Connz(&natsd.ConnzOptions{Username: true, User: name, Limit: 10_000})
	if err != nil {
		return err
	}
	for _, c := range connections.Conns {
		_ = b.DisconnectClientByID(c.Cid) // it may have gone by itself
	}
	return nil
}

func (b *broker) dial(as wire.Party, secret string) (*wire.Endpoint, error) {
	pass := lab.Pass{Name: as.Name, Role: as.Role, URL: "nats://127.0.0.1", Login: lab.Login{User: as.Name, Password: secret}}
	return pass.Dial(nats.InProcessServer(b.Server))
}

func (b *broker) pem() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.certificate.Certificate[0]}))
}

func (b *broker) stop() {
	b.Shutdown()
	b.WaitForShutdown()
}

// Certificate is the server's own, for lab.ServerName, localhost and the host that it first advertised.
func (s *Server) Certificate() (tls.Certificate, error) {
	if s.broker != nil {
		return s.broker.certificate, nil
	}
	host, _ := os.Hostname() // which cannot fail on Linux
	return OwnCertificate(s.path("tls.pem"), host)
}

// OwnCertificate reads a key and its certificate, which it makes the first time.
// Lab files trust that one certificate, so it never expires.
func OwnCertificate(path string, hosts ...string) (tls.Certificate, error) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return tls.LoadX509KeyPair(path, path)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: lab.ServerName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range append(hosts, lab.ServerName, "localhost") {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, badKey := x509.MarshalPKCS8PrivateKey(key)
	if err = errors.Join(err, badKey); err != nil {
		return tls.Certificate{}, err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(text, text)
}

// brokerLog passes on what goes wrong in NATS.
type brokerLog struct {
	log   *slog.Logger
	fatal chan error
}

func (brokerLog) Noticef(string, ...any) {}
func (brokerLog) Debugf(string, ...any)  {}
func (brokerLog) Tracef(string, ...any)  {}

func (l brokerLog) Warnf(format string, v ...any)  { l.log.Warn("nats: " + fmt.Sprintf(format, v...)) }
func (l brokerLog) Errorf(format string, v ...any) { l.Warnf(format, v...) }

func (l brokerLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf("start NATS: "+format, v...):
	default:
	}
}
