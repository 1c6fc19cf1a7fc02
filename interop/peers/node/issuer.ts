// `issuer.ts PORT`: oidc-provider on loopback, with one user who agrees to everything.

import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import Provider from 'oidc-provider';

const port = Number(process.argv[2]);
const accountId = 'ada';

const provider = new Provider(`http://127.0.0.1:${port}`, {
  findAccount: () => ({ accountId, claims: () => ({ sub: accountId }) }),
  scopes: ['openid', 'offline_access', 'notes:read', 'notes:write'],
  // The Python SDK registers itself for its first scopes only, and could then not step up here.
  clients: [
    {
      client_id: 'python',
      application_type: 'native',
      token_endpoint_auth_method: 'none',
      grant_types: ['authorization_code', 'refresh_token'],
      redirect_uris: ['http://127.0.0.1/callback'],
    },
  ],
  rotateRefreshToken: true,
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: 'notes:read notes:write',
        accessTokenFormat: 'jwt',
        // So short that a client soon has to refresh.
        accessTokenTTL: 2,
      }),
    },
  },
});

async function agree(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: String(params.client_id) });
  grant.addOIDCScope(String(params.scope));
  grant.addResourceScope(String(params.resource), String(params.scope));
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const protocol = provider.callback();
createServer((request, response) =>
  (request.url?.startsWith('/interaction/') ? agree : protocol)(request, response),
).listen(port, '127.0.0.1');
