// Starts the reference server, `server-everything`, with the command line of the other peers.

import { Server } from 'node:net';
import { mode, port } from './fixtures.ts';

// It has no setting for its address, and one of its tools prints the environment: keep it on loopback.
const listen = Server.prototype.listen as (this: Server, port: number, host: string) => Server;
Server.prototype.listen = function (this: Server) {
  return listen.call(this, Number(port), '127.0.0.1');
};

await import(
  `@modelcontextprotocol/server-everything/dist/transports/${mode === 'http' ? 'streamableHttp' : mode}.js`
);
