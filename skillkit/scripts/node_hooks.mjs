// Node module hooks, preloaded into every Node process of a run through NODE_OPTIONS.
// They apply only to a skill's own files and to a caller's code, never to the project's files.

import { existsSync, readFileSync, statSync } from "node:fs";
import { createRequire, isBuiltin, registerHooks, stripTypeScriptTypes } from "node:module";
import { dirname, extname, join, sep } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { compileFunction } from "node:vm";

const { sourceRoot, npmPrefix, codePath, codeImportRoots } = JSON.parse(
  process.env.SKILLKIT_NODE_HOOKS ?? "{}",
);
const COMMONJS_PARAMETERS = ["exports", "require", "module", "__filename", "__dirname"];

function getOwnPath(url) {
  if (!url?.startsWith("file:")) return null;
  const path = fileURLToPath(url);
  if (path === codePath) return path;
  const isOwn =
    path.startsWith(sourceRoot + sep) &&
    !path.slice(sourceRoot.length).split(sep).includes("node_modules");
  return isOwn ? path : null;
}

function hasOwnManifest(path) {
  for (let parent = dirname(path); parent.startsWith(sourceRoot); parent = dirname(parent)) {
    if (existsSync(join(parent, "package.json"))) return true;
  }
  return false;
}

// Returns the directories to resolve `specifier` from, before the importer's own directory.
function getSearchRoots(specifier, importerPath) {
  if (isBuiltin(specifier)) return [];
  if (specifier.startsWith(".")) return importerPath === codePath ? codeImportRoots : [];
  const packageName = specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
  if (npmPrefix && existsSync(join(npmPrefix, "node_modules", packageName))) {
    return [npmPrefix];
  }
  return importerPath === codePath ? codeImportRoots : [];
}

// Skills written for Bun or tsx import `./a.ts` as `./a` or `./a.js`, which Node does not resolve.
function completeSpecifier(specifier, parentURL) {
  if (!specifier.startsWith(".")) return specifier;
  const candidates = [
    ...["", ".ts", ".js", "/index.ts", "/index.js"].map((suffix) => specifier + suffix),
    specifier.replace(/js$/, "ts"),
  ];
  const isFile = (candidate) =>
    statSync(new URL(candidate, parentURL), { throwIfNoEntry: false })?.isFile();
  return candidates.find(isFile) ?? specifier;
}

function resolve(specifier, context, nextResolve) {
  const importerPath = getOwnPath(context.parentURL);
  if (!importerPath) return nextResolve(specifier, context);
  const isRequire = [...context.conditions].includes("require");
  const importerURL = context.parentURL;
  const resolveFrom = (parentURL) =>
    nextResolve(isRequire ? specifier : completeSpecifier(specifier, parentURL), {
      ...context,
      parentURL,
    });
  for (const root of getSearchRoots(specifier, importerPath)) {
    const parentURL = pathToFileURL(root + sep).href;
    try {
      if (!isRequire) return resolveFrom(parentURL);
      // The CommonJS resolver ignores `parentURL`.
      const path = createRequire(parentURL).resolve(specifier);
      return { url: pathToFileURL(path).href, shortCircuit: true };
    } catch (error) {
      if (!error.code?.endsWith("MODULE_NOT_FOUND")) throw error;
    }
  }
  return resolveFrom(importerURL);
}

function hasInheritedModuleType(path) {
  return path && [".js", ".ts", ""].includes(extname(path)) && !hasOwnManifest(path);
}

// Detects the module type from the syntax, as Node does for a file with no package.json above it.
function readModule(path) {
  const source = readFileSync(path, "utf8").replace(/^\uFEFF/, "");
  const isTypeScript = extname(path) === ".ts";
  const suffix = isTypeScript ? "-typescript" : "";
  try {
    compileFunction(isTypeScript ? stripTypes(source) : source, COMMONJS_PARAMETERS);
    return { source, format: `commonjs${suffix}` };
  } catch {
    return { source, format: `module${suffix}` };
  }
}

// Node strips types silently when it runs a file, but this function emits an ExperimentalWarning.
function stripTypes(source) {
  const { emitWarning } = process;
  process.emitWarning = () => {};
  try {
    return stripTypeScriptTypes(source);
  } finally {
    process.emitWarning = emitWarning;
  }
}

function load(url, context, nextLoad) {
  const path = getOwnPath(url);
  if (!hasInheritedModuleType(path)) return nextLoad(url, context);
  return { ...readModule(path), shortCircuit: true };
}

registerHooks({ resolve, load });

// A caller's code often combines `require` with `import` or a top-level `await`.
if (codePath && process.argv[1] === codePath) globalThis.require = createRequire(codePath);

// The CommonJS loader reads the nearest package.json again, and overrides the load hook's format.
const { extensions } = createRequire(import.meta.url);
const loadJavaScript = extensions[".js"];
extensions[".js"] = (module, path) => {
  if (!hasInheritedModuleType(getOwnPath(pathToFileURL(path).href))) {
    return loadJavaScript(module, path);
  }
  const { source, format } = readModule(path);
  return module._compile(source, path, format);
};
