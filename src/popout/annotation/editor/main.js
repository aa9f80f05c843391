// The editor. With `popout label` behind it, it saves each edit and gets new suggestions. From disk, it saves a file.

import { listen } from "./commands.js";
import { openFirst } from "./navigation.js";
import { restore } from "./outbox.js";
import { drawPanels } from "./panels.js";
import { follow } from "./server.js";
import { facts, onChange } from "./state.js";

document.title = facts.live ? "popout label" : "popout review";
for (const part of document.querySelectorAll(facts.live ? ".offline" : ".live")) part.setAttribute("hidden", "");
await restore();
onChange(drawPanels);
listen();
openFirst();
if (facts.live) follow();
