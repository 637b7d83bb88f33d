package server

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"hilrig/profiles/yamlfile"
	"hilrig/rig"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
)

// member is stored with only a hash of its secret. A revoked one has none.
type member struct {
	lab.Member
	Hash []byte
}

// members is who may come in. It has a lock of its own, since NATS asks it while the server's is held.
type members struct {
	// open lets members in, once they have all been loaded.
	open   func()
	loaded chan struct{}

	mu      sync.Mutex
	invited map[string]member
	own     map[string]member // the parts of this process
}

func newMembers() *members {
	m := &members{loaded: make(chan struct{}), invited: map[string]member{}, own: map[string]member{}}
	m.open = sync.OnceFunc(func() { close(m.loaded) })
	return m
}

func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func (m member) has(secret string) bool {
	return subtle.ConstantTimeCompare(m.Hash, hashOf(secret)) == 1
}

func (m *members) find(name string) (found member, own bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if found, own = m.own[name]; own {
		return found, true
	}
	return m.invited[name], false
}

func (m *members) set(changed member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.invited[changed.Name] = changed
}

func (m *members) addOwn(as wire.Party) (secret string, err error) {
	if found, _ := m.find(as.Name); found.Hash != nil {
		return "", fmt.Errorf("the lab has a member named %s already; give this machine's bench another name with --name", as.Name)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	secret = rand.Text()
	m.own[as.Name] = member{lab.Member{Party: as}, hashOf(secret)}
	return secret, nil
}

// connect checks a secret. While the server starts it waits, as a refusal would be final.
func (m *members) connect(name, secret string) (wire.Party, bool) {
	if _, own := m.find(name); !own {
		<-m.loaded
	}
	found, _ := m.find(name)
	return found.Party, found.has(secret)
}

// admit refuses a revoked name that an existing cluster still lets in.
func (m *members) admit(who wire.Party) error {
	if found, _ := m.find(who.Name); found.Name != "" && found.Hash == nil {
		return rig.Faultf(rig.MissingPrerequisite, "%s's invitation was revoked; ask the lab's admin for a new one", who.Name)
	}
	return lab.CheckWord("name", who.Name)
}

func (m *members) list() []lab.Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	list := []lab.Member{}
	for _, name := range slices.Sorted(maps.Keys(m.invited)) {
		if m.invited[name].Hash != nil {
			list = append(list, m.invited[name].Member)
		}
	}
	return list
}

// Verify checks the name and secret of a lab file, and returns who that is. It
// is cheap, and is false from the moment of a revocation.
func (s *Server) Verify(name, secret string) (wire.Party, bool) {
	found, own := s.members.find(name)
	if own || !found.has(secret) {
		return wire.Party{}, false
	}
	return found.Party, true
}

func (s *Server) pass(in lab.Invitation) lab.Pass {
	p := lab.Pass{Name: in.Name, Role: in.Role, Secret: in.Secret, URL: s.URL()}
	if s.broker != nil {
		p.Certificate = s.broker.pem()
	}
	return p
}

// inviteAdmin writes the admin's lab file. It gets a new secret if it has none that holds.
func (s *Server) inviteAdmin() error {
	path := s.path(lab.AdminFile)
	old, _ := lab.ReadPass(path) // one that is missing or damaged is replaced
	in := lab.Invitation{Party: wire.Party{Role: lab.Admin, Name: "admin"}, Secret: old.Secret}
	if who, _ := s.Verify(in.Name, in.Secret); who != in.Party {
		in.Secret = rand.Text()
		if err := s.enrol(lab.Server, in); err != nil {
			return err
		}
	}
	p := s.pass(in)
	if p.Login = s.config.Login; s.broker != nil {
		p.URL = s.broker.localURL
	}
	return p.Write(path)
}

func (s *Server) enrol(by wire.Party, in lab.Invitation) error {
	m := member{lab.Member{Party: in.Party, Invited: time.Now(), By: by.Name}, hashOf(in.Secret)}
	if err := errors.Join(s.note(by, "invite", in.Name, "as "+string(in.Role)), save(s.store, "member."+m.Name, m)); err != nil {
		return err
	}
	s.members.set(m)
	return nil
}

func (s *Server) invite(_ context.Context, from wire.Address, in lab.Invitation) (lab.Pass, error) {
	if err := lab.CheckParty(in.Party); err != nil {
		return lab.Pass{}, err
	} else if len(in.Secret) < len(rand.Text()) {
		return lab.Pass{}, errors.New("the secret is too short")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch found, _ := s.members.find(in.Name); {
	case found.has(in.Secret) && found.Party == in.Party:
		return s.pass(in), nil
	case found.Hash != nil || in.Name == "admin":
		return lab.Pass{}, fmt.Errorf("the name %s is taken; choose another, or first revoke it with rig invite %[1]s --revoke", in.Name)
	}
	return s.pass(in), s.enrol(from.Party, in)
}

func (s *Server) revoke(_ context.Context, from wire.Address, name string) (none lab.None, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, own := s.members.find(name)
	switch {
	case own:
		return none, fmt.Errorf("%s is part of the server itself", name)
	case name == from.Name:
		return none, fmt.Errorf("%s cannot revoke itself; to replace %s, delete it and restart rig serve", name, lab.AdminFile)
	case found.Name == "" && s.agents[name] == nil:
		var names []string
		for _, m := range s.members.list() {
			names = append(names, m.Name)
		}
		return none, errors.New(yamlfile.Unknown("member", strings.ToValidUTF8(name, ""), names))
	}
	found.Name, found.Hash = name, nil
	if err := errors.Join(s.note(from.Party, "revoke", name, ""), save(s.store, "member."+name, found)); err != nil {
		return none, err
	}
	if s.members.set(found); s.broker != nil {
		err = s.broker.kick(name)
	}
	why := fmt.Sprintf("%s revoked %s's invitation", from.Name, name)
	for _, r := range s.open {
		if r.Client.Name == name {
			s.abandon(r, why)
		}
	}
	for _, j := range s.leases {
		if j.Owner.Name == name {
			s.stop(j, why)
		}
	}
	if a := s.agents[name]; a != nil {
		s.lose(a, why)
		delete(s.agents, name)
		err = errors.Join(err, s.store.forget("agent."+name))
	}
	return none, err
}
