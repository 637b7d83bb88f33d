package lab

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/nats-io/nats.go"
	"go.yaml.in/yaml/v3"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
	"hilrig/rig/lab/wire"
)

const (
	// Local, in place of a lab file, is the admin's file of the server that this user runs here.
	Local = "local"
	// AdminFile is that file, in the server's data folder.
	AdminFile = "admin.lab"
	// ServerName is in the certificate that a server makes, whatever its address.
	ServerName = "rig-lab"
)

// Pass is a lab file: who its bearer is, where the lab is, and how to get in.
type Pass struct {
	Name string    `json:"name" yaml:"name"`
	Role wire.Role `json:"role" yaml:"role"`
	// URL is a NATS URL, or several with commas between.
	URL string `json:"url" yaml:"url"`
	// Secret proves the name to the lab's server.
	Secret string `json:"secret" yaml:"secret,omitempty"`
	// Certificate is that of an embedded server, and the only one trusted. With
	// none, the lab is on an existing cluster, and Login gets in.
	Certificate string `json:"certificate" yaml:"certificate,omitempty"`
	Login       `json:"-" yaml:",inline"`
}

// Login is an account on an existing NATS cluster. All but User and Password name files.
type Login struct {
	User     string `yaml:"user,omitempty"`
	Password string `yaml:"password,omitempty"`
	Creds    string `yaml:"creds,omitempty"`
	NKey     string `yaml:"nkey,omitempty"`
	CA       string `yaml:"ca,omitempty"`
	Cert     string `yaml:"cert,omitempty"`
	Key      string `yaml:"key,omitempty"`
}

// Party is who the pass speaks as.
func (p Pass) Party() wire.Party { return wire.Party{Role: p.Role, Name: p.Name} }

// DataDir is where a server or an agent keeps its state by default.
func DataDir(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(os.Getenv("HOME"), ".local", "state")), "rig", name)
}

// ReadPass reads a lab file, or the one that Local stands for.
func ReadPass(path string) (p Pass, err error) {
	advice := "ask the lab's admin for one, which rig invite writes"
	if path == Local {
		path, advice = filepath.Join(DataDir("lab"), AdminFile), "start rig serve, or give --lab FILE"
	}
	if err := yamlfile.Read(path, &p); errors.Is(err, fs.ErrNotExist) {
		return p, fmt.Errorf("there is no lab file %s; %s", path, advice)
	} else if err != nil {
		return p, err
	} else if p.URL == "" {
		return p, fmt.Errorf("%s has no url, so it is not a lab file; %s", path, advice)
	} else if err := CheckParty(p.Party()); err != nil {
		return p, fmt.Errorf("%s: %w", path, err)
	}
	return p, p.resolve(path)
}

// ReadLogin reads a file that has only the keys of a Login.
func ReadLogin(path string) (l Login, err error) {
	if err := yamlfile.Read(path, &l); err != nil {
		return l, err
	}
	return l, l.resolve(path)
}

func (l *Login) resolve(from string) error {
	dir, err := filepath.Abs(filepath.Dir(from))
	for _, file := range []*string{&l.Creds, &l.NKey, &l.CA, &l.Cert, &l.Key} {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(dir, *file)
		}
	}
	return err
}

// Write stores the pass in a file that only this user can read.
func (p Pass) Write(path string) error {
	text, err := yaml.Marshal(p)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append([]byte("# A rig lab file. Whoever has it can act under this name, so keep it private.\n"), text...),
		0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
}

// Dial connects as the pass's party. The endpoint outlasts any loss of the
// network, and fails if the lab comes to refuse the pass.
func (p Pass) Dial(more ...nats.Option) (*wire.Endpoint, error) {
	options, err := p.options()
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect(p.URL, append(options, more...)...)
	if err != nil {
		return nil, p.refusal(err)
	}
	e, err := wire.Open(conn, p.Party())
	conn.SetClosedHandler(func(*nats.Conn) { e.Fail(p.refusal(cmp.Or(conn.LastError(), nats.ErrConnectionClosed))) })
	conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			e.Fail(p.refusal(err))
		}
	})
	if err == nil {
		err = conn.Flush() // by when the subscription has been allowed, or not
	}
	if err = cmp.Or(conn.LastError(), err); err != nil {
		e.Fail(err)
		return nil, p.refusal(err)
	}
	return e, nil
}

// ErrUnreachable is in the error of a Dial that found nobody to accept or refuse the pass.
var ErrUnreachable = errors.New("cannot reach the lab")

func (p Pass) refusal(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAuthExpired):
		return rig.Faultf(rig.MissingPrerequisite, "the lab does not accept %s's credentials: they are wrong, or were revoked; ask its admin for a new lab file", p.Name)
	case errors.Is(err, nats.ErrPermissionViolation):
		return rig.Faultf(rig.MissingPrerequisite, "these credentials are not those of %s %s (%v)", p.Role, p.Name, err)
	case untrusted, errors.Is(err, nats.ErrSecureConnWanted):
		return rig.Faultf(rig.MissingPrerequisite, "%s is not the server that the lab file trusts, or has no TLS (%v)", p.URL, err)
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, p.URL, rig.Faultf(rig.MissingPrerequisite, "%v; check that rig serve runs, and the network between", err))
}

func (p Pass) options() ([]nats.Option, error) {
	options := []nats.Option{
		nats.Name(fmt.Sprintf("rig %s %s", p.Role, p.Name)), nats.Timeout(5 * time.Second),
		nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectJitter(250*time.Millisecond, 250*time.Millisecond),
		// Calls are sent again after a reconnection, so nothing stale need be kept for it.
		nats.ReconnectBufSize(-1), nats.PingInterval(3 * time.Second), nats.MaxPingsOutstanding(3),
	}
	if p.Certificate != "" {
		trusted := x509.NewCertPool()
		if !trusted.AppendCertsFromPEM([]byte(p.Certificate)) {
			return nil, errors.New("the certificate in the lab file is damaged; copy the file again")
		}
		return append(options, nats.UserInfo(p.Name, p.Secret), nats.Secure(&tls.Config{RootCAs: trusted, ServerName: ServerName, MinVersion: tls.VersionTLS13})), nil
	}
	local, err := onLoopback(p.URL)
	if local {
		options = append(options, nats.IgnoreDiscoveredServers()) // which may be elsewhere
	} else {
		options = append(options, nats.Secure())
	}
	if p.User != "" {
		options = append(options, nats.UserInfo(p.User, p.Password))
	}
	if p.Creds != "" {
		options = append(options, nats.UserCredentials(p.Creds))
	}
	if p.CA != "" {
		options = append(options, nats.RootCAs(p.CA))
	}
	if p.Cert != "" {
		options = append(options, nats.ClientCert(p.Cert, cmp.Or(p.Key, p.Cert)))
	}
	if p.NKey != "" && err == nil {
		var nkey nats.Option
		nkey, err = nats.NkeyOptionFromSeed(p.NKey)
		options = append(options, nkey)
	}
	return options, err
}

// onLoopback reports whether every one of a list of URLs is on this machine.
func onLoopback(urls string) (bool, error) {
	all := true
	for text := range strings.SplitSeq(urls, ",") {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || u.Host == "" {
			return false, errors.New("write the lab's URL as tls://HOST:PORT, with commas between several")
		} else if u.User != nil {
			return false, errors.New("the lab's URL is shown to every member, so it cannot hold a login; give user and password in a file")
		}
		address, _ := netip.ParseAddr(u.Hostname())
		all = all && (u.Hostname() == "localhost" || address.IsLoopback())
	}
	return all, nil
}

// ToServer is the server as an endpoint calls it.
func ToServer(e *wire.Endpoint) wire.Peer {
	return wire.Peer{From: e, To: wire.Address{Party: Server}, Patience: Patience}
}

// ToAgent is an agent as an endpoint calls it.
func ToAgent(e *wire.Endpoint, name string) wire.Peer {
	return wire.Peer{From: e, To: wire.Address{Party: wire.Party{Role: AgentRole, Name: name}}, Patience: DefaultGrace}
}
