BEGIN TRANSACTION;
CREATE TABLE `session` (
          `id` text PRIMARY KEY,
          `project_id` text NOT NULL,
          `workspace_id` text,
          `parent_id` text,
          `slug` text NOT NULL,
          `directory` text NOT NULL,
          `path` text,
          `title` text NOT NULL,
          `version` text NOT NULL,
          `share_url` text,
          `summary_additions` integer,
          `summary_deletions` integer,
          `summary_files` integer,
          `summary_diffs` text,
          `metadata` text,
          `cost` real DEFAULT 0 NOT NULL,
          `tokens_input` integer DEFAULT 0 NOT NULL,
          `tokens_output` integer DEFAULT 0 NOT NULL,
          `tokens_reasoning` integer DEFAULT 0 NOT NULL,
          `tokens_cache_read` integer DEFAULT 0 NOT NULL,
          `tokens_cache_write` integer DEFAULT 0 NOT NULL,
          `revert` text,
          `permission` text,
          `agent` text,
          `model` text,
          `time_created` integer NOT NULL,
          `time_updated` integer NOT NULL,
          `time_compacting` integer,
          `time_archived` integer,
          CONSTRAINT `fk_session_project_id_project_id_fk` FOREIGN KEY (`project_id`) REFERENCES `project`(`id`) ON DELETE CASCADE
        );
INSERT INTO "session" VALUES('ses_d12722e8bffeaKO3t2RgrlFl6r','global',NULL,NULL,'playful-otter','/home/user/project','','done','1.19.6',NULL,0,0,0,NULL,NULL,0.0,2000024,8,0,0,0,NULL,'[{"permission":"question","pattern":"*","action":"deny"},{"permission":"plan_enter","pattern":"*","action":"deny"},{"permission":"plan_exit","pattern":"*","action":"deny"}]','build','{"id":"m","providerID":"mock","variant":"default"}',1799281824116,1799281848144,NULL,NULL);
COMMIT;
BEGIN TRANSACTION;
CREATE TABLE `message` (
          `id` text PRIMARY KEY,
          `session_id` text NOT NULL,
          `time_created` integer NOT NULL,
          `time_updated` integer NOT NULL,
          `data` text NOT NULL,
          CONSTRAINT `fk_message_session_id_session_id_fk` FOREIGN KEY (`session_id`) REFERENCES `session`(`id`) ON DELETE CASCADE
        );
INSERT INTO "message" VALUES('msg_2ed8dd1e50013gxny4ifOiR6Qe','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281824229,1799281830636,'{"role":"user","time":{"created":1799281824229},"agent":"build","model":{"providerID":"mock","modelID":"m"},"summary":{"diffs":[]}}');
INSERT INTO "message" VALUES('msg_2ed8ddaf6001crEBJUb3B6uBDz','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281826550,1799281829241,'{"parentID":"msg_2ed8dd1e50013gxny4ifOiR6Qe","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":11,"input":10,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281826550,"completed":1799281829240},"finish":"tool-calls"}');
INSERT INTO "message" VALUES('msg_2ed8de5840016b2pGjKqQLMMBg','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829252,1799281829657,'{"parentID":"msg_2ed8dd1e50013gxny4ifOiR6Qe","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281829252,"completed":1799281829651},"finish":"tool-calls"}');
INSERT INTO "message" VALUES('msg_2ed8de71f001gxwGFWzuzHGGZ1','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829663,1799281830105,'{"parentID":"msg_2ed8dd1e50013gxny4ifOiR6Qe","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281829663,"completed":1799281830104},"finish":"tool-calls"}');
INSERT INTO "message" VALUES('msg_2ed8de8ee0015Ju0CTkPKkp81L','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281830126,1799281830433,'{"parentID":"msg_2ed8dd1e50013gxny4ifOiR6Qe","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281830126,"completed":1799281830429},"finish":"stop"}');
INSERT INTO "message" VALUES('msg_2ed8df9cf001QLIF9jlokiR6z9','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281834447,1799281839601,'{"role":"user","time":{"created":1799281834447},"agent":"build","model":{"providerID":"mock","modelID":"m"},"summary":{"diffs":[]}}');
INSERT INTO "message" VALUES('msg_2ed8e032e001H6fO7QQrCYcekL','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281836846,1799281839450,'{"parentID":"msg_2ed8df9cf001QLIF9jlokiR6z9","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":1000001,"input":1000000,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281836846,"completed":1799281839448},"finish":"stop"}');
INSERT INTO "message" VALUES('msg_2ed8e0d5c001aZKy24PzJfRtMZ','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839452,1799281839914,'{"role":"user","model":{"providerID":"mock","modelID":"m"},"agent":"build","time":{"created":1799281839452},"summary":{"diffs":[]}}');
INSERT INTO "message" VALUES('msg_2ed8e0d670016LcaOXOiF4Q0zW','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839463,1799281839686,'{"role":"assistant","parentID":"msg_2ed8e0d5c001aZKy24PzJfRtMZ","mode":"compaction","agent":"compaction","summary":true,"path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":1000001,"input":1000000,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281839463,"completed":1799281839682},"finish":"stop"}');
INSERT INTO "message" VALUES('msg_2ed8e0e47001MSqmWt46SpUq15','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839688,1799281840091,'{"role":"user","time":{"created":1799281839688},"agent":"build","model":{"providerID":"mock","modelID":"m"},"summary":{"diffs":[]}}');
INSERT INTO "message" VALUES('msg_2ed8e0e5d001uOaPL5GxXE5s7F','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839710,1799281839992,'{"parentID":"msg_2ed8e0e47001MSqmWt46SpUq15","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281839710,"completed":1799281839990},"finish":"stop"}');
INSERT INTO "message" VALUES('msg_2ed8e1cc6001pcbEnrCSEWOoov','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281843398,1799281848257,'{"role":"user","time":{"created":1799281843398},"agent":"build","model":{"providerID":"mock","modelID":"m"},"summary":{"diffs":[]}}');
INSERT INTO "message" VALUES('msg_2ed8e25cc001uyVWJAfBedATlm','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281845708,1799281848129,'{"parentID":"msg_2ed8e1cc6001pcbEnrCSEWOoov","role":"assistant","mode":"build","agent":"build","path":{"cwd":"/home/user/project","root":"/home/user/project"},"cost":0,"tokens":{"total":11,"input":10,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"modelID":"m","providerID":"mock","time":{"created":1799281845708,"completed":1799281848128},"finish":"stop"}');
COMMIT;
BEGIN TRANSACTION;
CREATE TABLE `part` (
          `id` text PRIMARY KEY,
          `message_id` text NOT NULL,
          `session_id` text NOT NULL,
          `time_created` integer NOT NULL,
          `time_updated` integer NOT NULL,
          `data` text NOT NULL,
          CONSTRAINT `fk_part_message_id_message_id_fk` FOREIGN KEY (`message_id`) REFERENCES `message`(`id`) ON DELETE CASCADE
        );
INSERT INTO "part" VALUES('prt_2ed8dd1f2001etDk23G7O7m2kv','msg_2ed8dd1e50013gxny4ifOiR6Qe','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281824511,1799281824519,'{"type":"text","text":"\"merge these two pdf files into one\""}');
INSERT INTO "part" VALUES('prt_2ed8dd1f2001etDk23G7O7m2kvs','msg_2ed8dd1e50013gxny4ifOiR6Qe','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281824520,1799281824526,'{"type":"text","synthetic":true,"text":"Installed skills that may fit this request, best match first: \"pdf\". The skillkit_load_skill tool loads a skill''s instructions by name. A skill that fits is meant to be loaded before the work starts."}');
INSERT INTO "part" VALUES('prt_2ed8de45e001Fn7FqoiiazUhmN','msg_2ed8ddaf6001crEBJUb3B6uBDz','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281828958,1799281828960,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8de465001vGJBqdhAAtLd7v','msg_2ed8ddaf6001crEBJUb3B6uBDz','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281828965,1799281829048,'{"type":"tool","tool":"skillkit_load_skill","callID":"c35745","state":{"status":"completed","input":{"name":"pdf"},"output":"<skill_content name=\"pdf\">\nDo the work.\n\nSkill folder: /home/user/project/skills/pdf\n</skill_content>","metadata":{"truncated":false},"title":"","time":{"start":1799281828990,"end":1799281829041}}}');
INSERT INTO "part" VALUES('prt_2ed8de50600158Qc72sBLeede6','msg_2ed8ddaf6001crEBJUb3B6uBDz','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829127,1799281829129,'{"reason":"tool-calls","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":11,"input":10,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8de623001U67am4kXw7ZR5t','msg_2ed8de5840016b2pGjKqQLMMBg','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829411,1799281829413,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8de628001ieoiT4vmaqFsTe','msg_2ed8de5840016b2pGjKqQLMMBg','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829416,1799281829462,'{"type":"tool","tool":"skillkit_load_skill","callID":"c36081","state":{"status":"error","input":{"name":"nope"},"error":"no skill is called ''nope''\nhint: Search to find others.","time":{"start":1799281829433,"end":1799281829457}}}');
INSERT INTO "part" VALUES('prt_2ed8de69b001X4S452gQv6AFm9','msg_2ed8de5840016b2pGjKqQLMMBg','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829531,1799281829532,'{"reason":"tool-calls","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8de7e1001wToa7HlaaC8ntm','msg_2ed8de71f001gxwGFWzuzHGGZ1','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829857,1799281829867,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8de7ed001vceuJ1jWAtZK6F','msg_2ed8de71f001gxwGFWzuzHGGZ1','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281829869,1799281829965,'{"type":"tool","tool":"skill","callID":"c36348","state":{"status":"completed","input":{"name":"lint"},"output":"<skill_content name=\"lint\">\n# Skill: lint\n\nDo the work.\n\nBase directory for this skill: /home/user/project/.agents/skills/lint\nRelative paths in this skill (e.g., scripts/, reference/) are relative to this base directory.\nNote: file list is sampled.\n\n<skill_files>\n\n</skill_files>\n</skill_content>","metadata":{"name":"lint","dir":"/home/user/project/.agents/skills/lint","truncated":false},"title":"Loaded skill: lint","time":{"start":1799281829900,"end":1799281829963}}}');
INSERT INTO "part" VALUES('prt_2ed8de896001Rp1OKG8IsIyBBM','msg_2ed8de71f001gxwGFWzuzHGGZ1','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281830038,1799281830042,'{"reason":"tool-calls","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8de96f0010xB6sX3exxNFa7','msg_2ed8de8ee0015Ju0CTkPKkp81L','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281830255,1799281830256,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8de97a001mjmo7GsgY8I9AA','msg_2ed8de8ee0015Ju0CTkPKkp81L','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281830267,1799281830281,'{"type":"text","text":"done","time":{"start":1799281830267,"end":1799281830280}}');
INSERT INTO "part" VALUES('prt_2ed8de9e1001NZfmlSva3Tb9W4','msg_2ed8de8ee0015Ju0CTkPKkp81L','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281830370,1799281830371,'{"reason":"stop","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8df9d4001QKK3OemXZ6FG1l','msg_2ed8df9cf001QLIF9jlokiR6z9','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281834701,1799281834703,'{"type":"text","text":"\"write the release notes from the git history\""}');
INSERT INTO "part" VALUES('prt_2ed8df9d4001QKK3OemXZ6FG1ls','msg_2ed8df9cf001QLIF9jlokiR6z9','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281834706,1799281834710,'{"type":"text","synthetic":true,"text":"Installed skills that may fit this request, best match first: \"changelog\". The skillkit_load_skill tool loads a skill''s instructions by name. A skill that fits is meant to be loaded before the work starts."}');
INSERT INTO "part" VALUES('prt_2ed8e0cee001Eo4CMM7c08uKE8','msg_2ed8e032e001H6fO7QQrCYcekL','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839343,1799281839345,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8e0cf3001m8k2xffx0A2LNA','msg_2ed8e032e001H6fO7QQrCYcekL','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839347,1799281839355,'{"type":"text","text":"done","time":{"start":1799281839347,"end":1799281839353}}');
INSERT INTO "part" VALUES('prt_2ed8e0d25001bgPG9yAd8d3BaR','msg_2ed8e032e001H6fO7QQrCYcekL','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839397,1799281839399,'{"reason":"stop","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":1000001,"input":1000000,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8e0d5e001g3tko7Ow9KiReS','msg_2ed8e0d5c001aZKy24PzJfRtMZ','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839454,1799281839455,'{"type":"compaction","auto":true,"overflow":false}');
INSERT INTO "part" VALUES('prt_2ed8e0dbc00187bABVyRE4PY4v','msg_2ed8e0d670016LcaOXOiF4Q0zW','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839548,1799281839559,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8e0dc8001KxJTJSZEp43z53','msg_2ed8e0d670016LcaOXOiF4Q0zW','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839561,1799281839579,'{"type":"text","text":"done","time":{"start":1799281839560,"end":1799281839574}}');
INSERT INTO "part" VALUES('prt_2ed8e0e08001gxFjIGigHGF82F','msg_2ed8e0d670016LcaOXOiF4Q0zW','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839624,1799281839627,'{"reason":"stop","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":1000001,"input":1000000,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8e0e510011n3Ka6HnNEJwWT','msg_2ed8e0e47001MSqmWt46SpUq15','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839697,1799281839700,'{"type":"text","metadata":{"compaction_continue":true},"synthetic":true,"text":"Continue if you have next steps, or stop and ask for clarification if you are unsure how to proceed.","time":{"start":1799281839697,"end":1799281839697}}');
INSERT INTO "part" VALUES('prt_2ed8e0f2f001LWgYpURGWdNFxE','msg_2ed8e0e5d001uOaPL5GxXE5s7F','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839920,1799281839921,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8e0f34001skUUMQaObLtzOU','msg_2ed8e0e5d001uOaPL5GxXE5s7F','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839924,1799281839929,'{"type":"text","text":"done","time":{"start":1799281839924,"end":1799281839928}}');
INSERT INTO "part" VALUES('prt_2ed8e0f54001fyfDp3YsRYBinm','msg_2ed8e0e5d001uOaPL5GxXE5s7F','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281839956,1799281839959,'{"reason":"stop","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":2,"input":1,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
INSERT INTO "part" VALUES('prt_2ed8e1cc9001jx60KSEsSQGHDn','msg_2ed8e1cc6001pcbEnrCSEWOoov','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281843653,1799281843656,'{"type":"text","text":"thanks"}');
INSERT INTO "part" VALUES('prt_2ed8e2eb8001Z1IsSSSjXD2O2G','msg_2ed8e25cc001uyVWJAfBedATlm','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281847992,1799281847996,'{"snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-start"}');
INSERT INTO "part" VALUES('prt_2ed8e2ebe001v5vrC63o4AJ6Je','msg_2ed8e25cc001uyVWJAfBedATlm','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281847998,1799281848018,'{"type":"text","text":"done","time":{"start":1799281847998,"end":1799281848011}}');
INSERT INTO "part" VALUES('prt_2ed8e2f10001csXfbylB1lcgT5','msg_2ed8e25cc001uyVWJAfBedATlm','ses_d12722e8bffeaKO3t2RgrlFl6r',1799281848080,1799281848082,'{"reason":"stop","snapshot":"0e99919d36bd2489171701a336cad23f7620eb9e","type":"step-finish","tokens":{"total":11,"input":10,"output":1,"reasoning":0,"cache":{"write":0,"read":0}},"cost":0}');
COMMIT;
