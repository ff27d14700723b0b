"use strict";(self.rspackChunkautograd_magic=self.rspackChunkautograd_magic||[]).push([[1],{20(r,o,a){var e=a(21),t=a.n(e),n=a(22),i=(a.n(n))()(t());i.push([r.id,`/* Colours are the theme's own, so that any theme suits. */
.agm-error { --agm-tone: var(--jp-error-color1); }
.agm-warning { --agm-tone: var(--jp-warn-color0); }
.agm-clean { --agm-tone: var(--jp-success-color1); }
.agm-outdated { --agm-tone: var(--jp-border-color1); }

.cm-line.agm-mark {
  background: color-mix(in srgb, var(--agm-tone) 14%, transparent);
  box-shadow: inset 2px 0 var(--agm-tone);
}

.lm-TabBar-tab.agm-has-findings .lm-TabBar-tabIcon { position: relative; }
.lm-TabBar-tab.agm-has-findings .lm-TabBar-tabIcon::after {
  content: "";
  position: absolute;
  inset: -2px auto auto calc(50% + 5px);
  width: 8px;
  height: 8px;
  border-radius: 50%;
  background: var(--jp-error-color1);
}

.agm-sidebar {
  --agm-tint: color-mix(in srgb, var(--jp-ui-font-color1) 6%, transparent);

  display: flex;
  flex-direction: column;
  min-width: 300px !important;
  background: var(--jp-layout-color1);
  color: var(--jp-ui-font-color1);
  font: var(--jp-ui-font-size1) / 1.45 var(--jp-ui-font-family);
  overflow-wrap: anywhere;
}

.agm-sidebar :is(h2, h3, h4) { margin: 0; font-size: inherit; font-weight: 600; }
.agm-sidebar h2 { flex: none; font-size: var(--jp-ui-font-size0); letter-spacing: 0.8px; text-transform: uppercase; }
.agm-sidebar p { margin: 6px 0; }
.agm-sidebar summary { margin: 6px 0; color: var(--jp-ui-font-color2); cursor: pointer; }
.agm-sidebar :is(code, pre) { margin: 0; color: inherit; font: 0.9em / 1.5 var(--jp-code-font-family); }
.agm-sidebar code:not(.agm-source) { padding: 0 3px; border-radius: 3px; background: var(--agm-tint); font-weight: inherit; }
.agm-sidebar :where(button) { padding: 0; border: 0; background: none; color: inherit; font: inherit; text-align: left; cursor: pointer; }
.agm-sidebar :focus-visible { outline: 2px solid var(--jp-brand-color1); outline-offset: 1px; }
.agm-sidebar :disabled { cursor: default; }

.agm-row { display: flex; align-items: center; justify-content: space-between; gap: 8px; }
.agm-muted { color: var(--jp-ui-font-color2); }
.agm-source { display: block; }
.agm-sidebar :is(.agm-link, .agm-line:enabled .agm-where) { color: var(--jp-content-link-color); }
.agm-link:hover { text-decoration: underline; }
.agm-dismiss { flex: none; align-self: flex-start; height: 16px; margin: 2px 0 0 auto; border-radius: 3px; }
.agm-dismiss:hover { background: var(--agm-tint); }

.agm-sidebar > header { padding: 8px 12px; border-bottom: 1px solid var(--jp-border-color2); }
.agm-notebook { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.agm-empty { padding: 32px 20px; text-align: center; }
.agm-controls { padding: 8px 12px; border-bottom: 1px solid var(--jp-border-color2); }
.agm-controls label { display: flex; align-items: center; gap: 6px; cursor: pointer; }
.agm-scroll { flex: 1; min-height: 0; overflow-y: auto; }
.agm-scroll section { padding: 12px 12px 4px; }
.agm-scroll h2 { margin-bottom: 8px; color: var(--jp-ui-font-color2); }

.agm-controls input {
  appearance: none;
  width: 30px;
  height: 16px;
  margin: 0;
  border-radius: 8px;
  background: radial-gradient(circle, #fff 5.5px, transparent 6.5px) left / 16px no-repeat var(--jp-layout-color4);
  cursor: pointer;
  transition: background-position 0.1s;
}
.agm-controls input:disabled { background-image: none; opacity: 0.5; }
.agm-controls input:checked { background-color: var(--jp-brand-color1); background-position: right; }

.agm-buttons { display: flex; flex-wrap: wrap; gap: 8px; margin: 8px 0 2px; }
.agm-button { padding: 3px 12px; border: 1px solid var(--jp-border-color1); border-radius: 4px; background: var(--jp-layout-color1); }
.agm-primary { border-color: transparent; background: var(--jp-accept-color-normal, var(--jp-brand-color1)); color: #fff; }
.agm-button:enabled:hover { box-shadow: inset 0 0 0 20px var(--agm-tint); }
.agm-button:disabled { opacity: 0.5; }

.agm-sidebar .agm-banner {
  margin: 0;
  padding: 8px 12px;
  border-bottom: 1px solid var(--jp-border-color2);
  background: color-mix(in srgb, var(--agm-tone, var(--jp-brand-color1)) 12%, transparent);
}
.agm-banners { flex: none; max-height: 50%; overflow-y: auto; }
.agm-banner .agm-button + .agm-dismiss { align-self: center; margin-top: 0; }
.agm-banner .agm-diff { background: var(--jp-layout-color1); }
.agm-progress::before {
  content: "";
  display: inline-block;
  width: 8px;
  height: 8px;
  margin-right: 8px;
  border: 2px solid var(--jp-border-color1);
  border-top-color: var(--jp-brand-color1);
  border-radius: 50%;
  vertical-align: -1px;
}
@media (prefers-reduced-motion: no-preference) {
  .agm-progress::before { animation: agm-sidebar-spin 1s linear infinite; }
}
@keyframes agm-sidebar-spin { to { rotate: 1turn; } }

.agm-card {
  margin-bottom: 10px;
  padding: 7px 10px 8px;
  border: 1px solid var(--jp-border-color2);
  border-left: 3px solid var(--agm-tone);
  border-radius: 4px;
}
.agm-title { font-weight: 600; }
.agm-tag {
  padding: 0 8px;
  border-radius: 9px;
  background: color-mix(in srgb, var(--agm-tone) 18%, transparent);
  color: color-mix(in srgb, var(--agm-tone) 55%, var(--jp-ui-font-color0));
  font-size: 0.9em;
  font-weight: 600;
}
.agm-finding { margin-top: 6px; }
.agm-finding + .agm-finding, .agm-fix { margin-top: 8px; padding-top: 8px; border-top: 1px solid var(--jp-border-color2); }
.agm-outdated :is(.agm-finding, .agm-fix) { opacity: 0.8; }
.agm-why:not(:last-child) { padding-bottom: 6px; border-bottom: 1px solid var(--jp-border-color2); }
.agm-line { display: block; width: 100%; margin-top: 8px; color: var(--jp-ui-font-color2); }
.agm-line .agm-source { margin-bottom: 2px; padding: 3px 6px; border-radius: 3px; background: var(--agm-tint); color: var(--jp-ui-font-color1); }
.agm-line:enabled:hover .agm-where { text-decoration: underline; }

.agm-obstacle { padding: 4px 8px; border-radius: 4px; background: color-mix(in srgb, var(--agm-tone) 12%, transparent); }
.agm-verified { color: color-mix(in srgb, var(--jp-success-color1) 75%, var(--jp-ui-font-color0)); }
.agm-outdated .agm-verified { color: var(--jp-ui-font-color2); }
.agm-verified::before { content: "✓ "; }
.agm-unverified { color: var(--jp-warn-color0); }
.agm-diff { margin: 6px 0; border: 1px solid var(--jp-border-color2); border-radius: 4px; overflow: hidden; }
.agm-diff > .agm-row { padding: 1px 6px; background: var(--agm-tint); }
.agm-diff pre + pre { border-top: 1px dashed var(--jp-border-color2); }
.agm-diff pre span { display: block; padding: 1px 6px 1px calc(6px + 4ch); text-indent: -4ch; white-space: pre-wrap; }
.agm-diff pre .agm-muted { overflow: hidden; text-overflow: ellipsis; white-space: pre; }
.agm-added { background: color-mix(in srgb, var(--jp-success-color1) 18%, transparent); }
.agm-removed { background: color-mix(in srgb, var(--jp-error-color1) 16%, transparent); }

.agm-dialog { max-width: 34em; line-height: 1.45; }
.agm-dialog :is(p, ul) { margin: 0 0 10px; }

.agm-tensors { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
.agm-tensors :is(th, td) { padding: 4px 0 4px 8px; border-bottom: 1px solid var(--jp-border-color2); font-weight: 400; text-align: right; vertical-align: baseline; white-space: nowrap; }
.agm-tensors th:first-child { width: 100%; padding-left: 0; text-align: left; white-space: normal; }
.agm-tensors thead th, .agm-tensors th .agm-muted { color: var(--jp-ui-font-color2); font-size: 0.9em; }
.agm-graph-live { color: var(--jp-content-link-color); }
.agm-graph-spent { color: var(--jp-ui-font-color2); }
`,""]),a.d(o,{},{A:i})},22(r){r.exports=function(r){var o=[];return o.toString=function(){return this.map(function(o){var a="",e=void 0!==o[5];return o[4]&&(a+="@supports (".concat(o[4],") {")),o[2]&&(a+="@media ".concat(o[2]," {")),e&&(a+="@layer".concat(o[5].length>0?" ".concat(o[5]):""," {")),a+=r(o),e&&(a+="}"),o[2]&&(a+="}"),o[4]&&(a+="}"),a}).join("")},o.i=function(r,a,e,t,n){"string"==typeof r&&(r=[[null,r,void 0]]);var i={};if(e)for(var p=0;p<this.length;p++){var d=this[p][0];null!=d&&(i[d]=!0)}for(var s=0;s<r.length;s++){var c=[].concat(r[s]);e&&i[c[0]]||(void 0!==n&&(void 0===c[5]||(c[1]="@layer".concat(c[5].length>0?" ".concat(c[5]):""," {").concat(c[1],"}")),c[5]=n),a&&(c[2]&&(c[1]="@media ".concat(c[2]," {").concat(c[1],"}")),c[2]=a),t&&(c[4]?(c[1]="@supports (".concat(c[4],") {").concat(c[1],"}"),c[4]=t):c[4]="".concat(t)),o.push(c))}},o}},21(r){r.exports=function(r){return r[1]}},13(r,o,a){a.r(o);var e=a(14),t=a.n(e),n=a(15),i=a.n(n),p=a(16),d=a.n(p),s=a(17),c=a.n(s),l=a(18),g=a.n(l),m=a(19),u=a.n(m),f=a(20),b={};b.styleTagTransform=u(),b.setAttributes=c(),b.insert=d().bind(null,"head"),b.domAPI=i(),b.insertStyleElement=g(),t()(f.A,b);let x=f.A&&f.A.locals?f.A.locals:void 0;a.d(o,{},{default:x})},14(r){var o=[];function a(r){for(var a=-1,e=0;e<o.length;e++)if(o[e].identifier===r){a=e;break}return a}function e(r,e){for(var t={},n=[],i=0;i<r.length;i++){var p=r[i],d=e.base?p[0]+e.base:p[0],s=t[d]||0,c="".concat(d," ").concat(s);t[d]=s+1;var l=a(c),g={css:p[1],media:p[2],sourceMap:p[3],supports:p[4],layer:p[5]};if(-1!==l)o[l].references++,o[l].updater(g);else{var m=function(r,o){var a=o.domAPI(o);return a.update(r),function(o){o?(o.css!==r.css||o.media!==r.media||o.sourceMap!==r.sourceMap||o.supports!==r.supports||o.layer!==r.layer)&&a.update(r=o):a.remove()}}(g,e);e.byIndex=i,o.splice(i,0,{identifier:c,updater:m,references:1})}n.push(c)}return n}r.exports=function(r,t){var n=e(r=r||[],t=t||{});return function(r){r=r||[];for(var i=0;i<n.length;i++){var p=a(n[i]);o[p].references--}for(var d=e(r,t),s=0;s<n.length;s++){var c=a(n[s]);0===o[c].references&&(o[c].updater(),o.splice(c,1))}n=d}}},16(r){var o={};r.exports=function(r,a){var e=function(r){if(void 0===o[r]){var a=document.querySelector(r);if(window.HTMLIFrameElement&&a instanceof window.HTMLIFrameElement)try{a=a.contentDocument.head}catch(r){a=null}o[r]=a}return o[r]}(r);if(!e)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");e.appendChild(a)}},18(r){r.exports=function(r){var o=document.createElement("style");return r.setAttributes(o,r.attributes),r.insert(o,r.options),o}},17(r,o,a){r.exports=function(r){var o=a.nc;o&&r.setAttribute("nonce",o)}},15(r){r.exports=function(r){if("u"<typeof document)return{update:function(){},remove:function(){}};var o=r.insertStyleElement(r);return{update:function(a){var e,t,n;e="",a.supports&&(e+="@supports (".concat(a.supports,") {")),a.media&&(e+="@media ".concat(a.media," {")),(t=void 0!==a.layer)&&(e+="@layer".concat(a.layer.length>0?" ".concat(a.layer):""," {")),e+=a.css,t&&(e+="}"),a.media&&(e+="}"),a.supports&&(e+="}"),(n=a.sourceMap)&&"u">typeof btoa&&(e+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(n))))," */")),r.styleTagTransform(e,o,r.options)},remove:function(){var r;null===(r=o).parentNode||r.parentNode.removeChild(r)}}}},19(r){r.exports=function(r,o){if(o.styleSheet)o.styleSheet.cssText=r;else{for(;o.firstChild;)o.removeChild(o.firstChild);o.appendChild(document.createTextNode(r))}}}}]);